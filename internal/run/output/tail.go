package output

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	defaultTail = 40
	// maxLine is the number of bytes of a line that the tail and the news look at.
	maxLine = 2048
)

// A screenLine is a stream's unfinished line.
type screenLine struct {
	raw []byte
	// dropped counts the bytes past maxLine.
	dropped int
	// overwritten is the text that stays on a screen after a carriage return, until more comes.
	overwritten string

	// shown and shownAt are the state of the line when the news last looked at it.
	shown   string
	shownAt report.Seconds
}

func (l *screenLine) empty() bool { return len(l.raw) == 0 && l.overwritten == "" }

func (l *screenLine) reset() { *l = screenLine{raw: l.raw[:0]} }

func (l *screenLine) add(p []byte) {
	for len(p) > 0 {
		// A spinner that takes back each character must not fill the line.
		if len(l.raw) == maxLine && l.dropped == 0 && bytes.IndexByte(l.raw, '\b') >= 0 {
			l.raw = append(l.raw[:0], plain(l.raw)...)
		}
		n := min(len(p), maxLine-len(l.raw))
		if n == 0 {
			l.dropped += len(p)
			return
		}
		l.raw, p = append(l.raw, p[:n]...), p[n:]
	}
}

// carriageReturn starts the line again, and returns what had been written since the last one.
func (l *screenLine) carriageReturn() string {
	written, visible := l.written(), l.overwritten
	if written != "" {
		visible = written
	}
	l.reset()
	l.overwritten = visible
	return written
}

func (l *screenLine) written() string {
	text := strings.TrimRight(plain(l.raw), " \t")
	if l.dropped > 0 {
		text = strings.ToValidUTF8(text, "") + "… [" + strconv.Itoa(l.dropped) + " more bytes]"
	}
	return text
}

// text returns the line's last state that was not blank.
func (l *screenLine) text() string {
	if text := l.written(); text != "" {
		return text
	}
	return l.overwritten
}

// A tail holds the last lines that were not blank.
type tail struct {
	limit   int
	entries []report.Line
	lastKey string
}

func (t *tail) add(text string, count int, at report.Seconds) {
	if text != "" {
		t.addKeyed(text, timeless(text), count, at)
	}
}

func (t *tail) addKeyed(text, key string, count int, at report.Seconds) {
	if n := len(t.entries); n > 0 && key == t.lastKey {
		t.entries[n-1] = report.Line{Text: text, Count: t.entries[n-1].Count + count, At: at}
		return
	}
	if len(t.entries) >= 2*t.limit {
		t.entries = append(t.entries[:0], t.lines()...)
	}
	t.entries, t.lastKey = append(t.entries, report.Line{Text: text, Count: count, At: at}), key
}

func (t *tail) endsWith(text string) bool {
	return len(t.entries) > 0 && timeless(text) == t.lastKey
}

func (t *tail) lines() []report.Line { return t.entries[max(len(t.entries)-t.limit, 0):] }

func (t *tail) clone() tail { return tail{t.limit, slices.Clone(t.lines()), t.lastKey} }
