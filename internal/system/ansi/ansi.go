// Package ansi takes a terminal's escape sequences out of text.
package ansi

import "bytes"

// Strip returns a line without its escape sequences. That is line itself if it has none.
func Strip(line []byte) []byte {
	i := bytes.IndexByte(line, '\x1b')
	if i < 0 {
		return line
	}
	kept := make([]byte, 0, len(line))
	for ; i >= 0; i = bytes.IndexByte(line, '\x1b') {
		kept = append(kept, line[:i]...)
		line = line[i+escapeLength(line[i:]):]
	}
	return append(kept, line...)
}

// escapeLength returns the length of the escape sequence that p starts with (ECMA-48).
func escapeLength(p []byte) int {
	if len(p) > 1 && p[1] == ']' { // a title or a link, up to BEL or the next escape
		for i := 2; i < len(p); i++ {
			switch p[i] {
			case '\a':
				return i + 1
			case '\x1b':
				return i
			}
		}
		return len(p)
	}
	i, firstFinal := 1, byte('0')
	if len(p) > 1 && p[1] == '[' {
		i, firstFinal = 2, '@'
	}
	for i < len(p) && p[i] >= ' ' && p[i] < firstFinal {
		i++
	}
	return min(i+1, len(p))
}
