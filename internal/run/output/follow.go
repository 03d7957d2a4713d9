package output

import (
	"bytes"
	"slices"
	"strconv"
	"time"
)

// Following every line costs about a hundred times as much as the keyword filter,
// so it is done in full for a burst and for a steady trickle. In a flood, lines
// are only counted, and the newest are followed at intervals.
const (
	burstCost        = 1 << 20 // in bytes
	costPerSecond    = 512 << 10
	costPerLine      = 64
	sampleInterval   = 20 * time.Millisecond
	backlogPerLine   = 256 // bytes kept for each line of the tail
	backlogSlackness = 4   // the backlog slides when it is this many times too long
)

// An allowance is a token bucket for following lines.
type allowance struct {
	spent     float64
	checkedAt time.Time
}

func (a *allowance) take(cost int, now time.Time) bool {
	if now.After(a.checkedAt) {
		a.spent = max(a.spent-now.Sub(a.checkedAt).Seconds()*costPerSecond, 0)
		a.checkedAt = now
	}
	if a.spent+float64(cost) > burstCost {
		return false
	}
	a.spent += float64(cost)
	return true
}

// A backlog holds the newest bytes of a flood until they are followed.
type backlog struct {
	newest []byte
	// bytes and lines count all that came since it was last emptied.
	bytes, lines int
	since        time.Time
}

func (b *backlog) add(p []byte, lines, keep int, now time.Time) {
	if b.bytes == 0 {
		b.since = now
	}
	b.bytes, b.lines = b.bytes+len(p), b.lines+lines
	switch {
	case len(p) >= keep:
		b.newest, p = b.newest[:0], p[len(p)-keep:]
	case len(b.newest) > backlogSlackness*keep:
		b.newest = append(b.newest[:0], b.newest[len(b.newest)-keep:]...)
	}
	b.newest = append(b.newest, p...)
}

// follow brings p into the tail and the news, at once or through the backlog.
func (st *Stream) follow(p []byte) {
	s, now := st.scanner, st.lastAt
	lines := bytes.Count(p, []byte("\n"))
	if st.backlog.bytes == 0 && s.allowance.take(len(p)+lines*costPerLine, now) {
		s.settle()
		st.followLines(p)
		return
	}
	st.backlog.add(p, lines, s.tail.limit*backlogPerLine, now)
}

func (b *backlog) due(now time.Time) bool { return b.bytes > 0 && now.Sub(b.since) >= sampleInterval }

// settle follows what is left in each backlog, the older first.
func (s *Scanner) settle() {
	if !slices.ContainsFunc(s.streams, func(st *Stream) bool { return st.backlog.bytes > 0 }) {
		return
	}
	for _, st := range s.streamsByTime() {
		b := st.backlog
		st.backlog = backlog{newest: b.newest[:0]}
		p := b.newest[max(len(b.newest)-s.tail.limit*backlogPerLine, 0):]
		if len(p) < b.bytes {
			p = st.skipTo(p, b.lines-bytes.Count(p, []byte("\n")), b.bytes-len(p))
		}
		st.followLines(p)
	}
}

func (s *Scanner) streamsByTime() []*Stream {
	return slices.SortedStableFunc(slices.Values(s.streams), func(a, b *Stream) int { return a.lastAt.Compare(b.lastAt) })
}

// skipTo accounts for the lines and bytes that were dropped before p, and returns the whole lines of p.
func (st *Stream) skipTo(p []byte, lines, size int) []byte {
	end := firstBreak(p)
	if end < 0 && lines == 0 {
		st.line.dropped += size
		return p
	}
	st.line.reset()
	if end < 0 {
		st.line.add([]byte("…"))
	} else if next := bytes.IndexByte(p, '\n'); next >= 0 {
		p, lines = p[next+1:], lines+1
	} else {
		p = p[end:]
	}
	if lines == 0 {
		return p
	}

	// When the line after the hole is like the line before it, so were those between.
	s := st.scanner
	at := s.since(st.lastAt)
	s.news.repeats += lines
	next, _, _ := bytes.Cut(p, []byte("\n"))
	if text := plain(next); s.tail.endsWith(text) {
		s.tail.add(text, lines, at)
	} else {
		s.tail.add("[lines skipped here: "+strconv.Itoa(lines)+"]", 1, at)
	}
	return p
}

func (st *Stream) followLines(p []byte) {
	s, line := st.scanner, &st.line
	at := s.since(st.lastAt)
	for len(p) > 0 {
		end := firstBreak(p)
		if end < 0 {
			line.add(p)
			s.news.readUnfinished(line, at)
			return
		}
		whole, fresh := p[:end+1], line.empty()
		line.add(p[:end])
		p = p[end+1:]
		if whole[end] == '\r' {
			if text := line.carriageReturn(); text != "" {
				s.news.read(text, timeless(text), at)
			}
			continue
		}

		count := 1
		for ; fresh && bytes.HasPrefix(p, whole); count++ {
			p = p[len(whole):]
		}
		if text := line.text(); text != "" {
			key := timeless(text)
			s.tail.addKeyed(text, key, count, at)
			if len(line.raw) > 0 { // else the news has read it at its carriage return
				s.news.read(text, key, at)
			}
			s.news.repeats += count - 1
		}
		line.reset()
	}
}
