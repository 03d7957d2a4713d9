package output

import (
	"regexp"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// chosen follows the lines that the user has defined as progress. Each one counts, in a flood too.
type chosen struct {
	pattern *regexp.Regexp
	last    time.Time
	news    news
}

// SetProgress makes only the lines that match count as progress; nil means all. Call it before any output.
func (s *Scanner) SetProgress(pattern *regexp.Regexp) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chosen.pattern = pattern
}

// LastProgress returns when a line last matched the pattern of [Scanner.SetProgress], or the zero time.
func (s *Scanner) LastProgress() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.chosen.last
}

// HasLine reports whether a line of text matches, as a terminal would show it.
func HasLine(text string, pattern *regexp.Regexp) bool {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if pattern.MatchString(plain([]byte(line[:min(len(line), maxLine)]))) {
			return true
		}
	}
	return false
}

// choose looks at the lines that p ends or adds to, as a progress bar never ends its own.
func (st *Stream) choose(p []byte) {
	s := st.scanner
	if s.chosen.pattern == nil {
		return
	}
	text := st.unchosen + string(p)
	if firstBreak(p) == 0 {
		text = text[len(st.unchosen):] // it was looked at whole
	}
	unfinished := text[strings.LastIndexAny(text, "\r\n")+1:]
	st.unchosen = strings.Clone(unfinished[:min(len(unfinished), maxLine)])
	if HasLine(text, s.chosen.pattern) {
		s.chosen.last = st.lastAt
		s.chosen.news.announce(s.since(st.lastAt))
	}
}

func (s *Scanner) progress() report.Progress {
	if s.chosen.pattern == nil {
		return s.news.progress()
	}
	progress := s.chosen.news.progress()
	progress.Trend = report.TrendRising
	return progress
}
