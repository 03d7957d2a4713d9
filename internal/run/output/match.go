package output

import (
	"bytes"
	"slices"
	"sync"
)

const (
	// maxMatched is the length of the pieces in which a longer line is searched.
	maxMatched = 16 << 10
	// seam is how far those pieces overlap.
	seam = 256
)

var keywordFilter = sync.OnceValue(func() *filter { return newFilter(keywords()) })

// keywords starts with the signatures' phrases, so that they keep their numbers.
func keywords() []string {
	phrases := make([]string, len(signatures))
	for i := range signatures {
		phrases[i] = signatures[i].phrase
	}
	return slices.Concat(phrases, agentKeywords[:], kernelKeywords[:], harnessKeywords[:], []string{addMask, rankFrame})
}

// topics says which parsers have a keyword in a line.
func topics(line []byte) (faults, tests bool) {
	keywordFilter().search(line, func(keyword, _ int) bool {
		if keyword < len(signatures)+len(agentKeywords)+len(kernelKeywords) {
			faults = true
		} else {
			tests = true
		}
		return true
	})
	return faults, tests
}

// match searches p for faults and tests. Here a carriage return ends a line too,
// since a progress bar's next state may overwrite a message.
func (st *Stream) match(p []byte) {
	for len(p) > 0 {
		if len(st.unmatched) == 0 {
			end := lastBreak(p) + 1
			st.matchLines(p[:end])
			p = p[end:]
		}
		piece := p[:min(len(p), maxMatched-len(st.unmatched))]
		end := firstBreak(piece)
		if end >= 0 {
			piece = piece[:end+1]
		}
		st.unmatched, p = append(st.unmatched, piece...), p[len(piece):]
		switch {
		case end >= 0:
			st.matchLines(st.unmatched)
			st.unmatched = st.unmatched[:0]
		case len(st.unmatched) == maxMatched:
			st.matchLines(st.unmatched)
			st.unmatched = append(st.unmatched[:0], st.unmatched[maxMatched-seam:]...)
		}
	}
	if tests := &st.scanner.tests; tests.caresForUnfinished(st.unmatched) {
		tests.readUnfinished(withoutStamp(plain(st.unmatched)), st.lastAt)
	}
}

func (st *Stream) wantsNextLine() bool {
	return st.scanner.faults.wants(st) || st.scanner.tracebacks.wants()
}

// matchLines parses the lines that hold a keyword, and those that such a line asks to see after it.
func (st *Stream) matchLines(p []byte) {
	s := st.scanner
	if first := firstBreak(p) + 1; !st.wantsNextLine() && first > 0 && first < len(p) && bytes.HasPrefix(p, p[first:]) {
		// One line over and over is the commonest flood.
		if aboutFaults, aboutTests := topics(p[:first]); !aboutFaults && !aboutTests {
			return
		}
	}
	for len(p) > 0 {
		hit := 0
		if !st.wantsNextLine() {
			hit = -1
			keywordFilter().search(p, func(_, at int) bool {
				hit = at
				return false
			})
			if hit < 0 {
				return
			}
		}
		from, to := max(hit-maxMatched/2, 0), min(hit+maxMatched, len(p))
		from += lastBreak(p[from:hit]) + 1
		if end := firstBreak(p[hit:to]); end >= 0 {
			to = hit + end + 1
		}
		line := plain(p[from:to])
		aboutFaults, aboutTests := topics(p[from:to])
		if aboutTests {
			s.tests.read(withoutStamp(line), st.lastAt)
			s.masks.read(line)
		}
		if aboutTests || s.tracebacks.wants() {
			s.tracebacks.read(line, s.since(st.lastAt))
		}
		continuesFault := line != "" && s.faults.wants(st)
		if aboutFaults || continuesFault {
			s.faults.read(st, line, s.since(st.lastAt), false)
		}
		p = p[to:]
	}
}

// breakBlock keeps the search for one kind of line break from running far past the other kind.
const breakBlock = 512

func firstBreak(p []byte) int {
	for from := 0; from < len(p); from += breakBlock {
		block := p[from:min(from+breakBlock, len(p))]
		newline := bytes.IndexByte(block, '\n')
		if newline >= 0 {
			block = block[:newline]
		}
		if i := bytes.IndexByte(block, '\r'); i >= 0 {
			return from + i
		}
		if newline >= 0 {
			return from + newline
		}
	}
	return -1
}

func lastBreak(p []byte) int {
	for to := len(p); to > 0; to -= breakBlock {
		if firstBreak(p[max(to-breakBlock, 0):to]) < 0 {
			continue
		}
		for i := to - 1; ; i-- {
			if p[i] == '\n' || p[i] == '\r' {
				return i
			}
		}
	}
	return -1
}
