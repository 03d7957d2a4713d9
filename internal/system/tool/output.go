//go:build linux

package tool

import "io"

// collect reads r to its end and returns the first limit bytes, or the last.
func collect(r io.Reader, limit int, keepTail bool) (kept []byte, truncated bool) {
	chunk := make([]byte, 32<<10)
	total := 0
	for {
		n, err := r.Read(chunk)
		total += n
		if keepTail {
			kept = append(kept, chunk[:n]...)
			if len(kept) > 2*limit {
				kept = kept[:copy(kept, kept[len(kept)-limit:])]
			}
		} else {
			kept = append(kept, chunk[:min(n, limit-len(kept))]...)
		}
		if err != nil {
			return kept[max(0, len(kept)-limit):], total > limit
		}
	}
}
