package output

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/hangwatch/hangwatch/internal/system/ansi"
)

// plain returns a line as a terminal would show it: without its line break,
// escape sequences and what backspaces took back.
func plain(line []byte) string {
	line = ansi.Strip(bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), []byte("\ufeff")))
	if bytes.IndexByte(line, '\b') < 0 {
		return string(line)
	}
	shown := make([]byte, 0, len(line))
	for _, c := range line {
		if c == '\b' {
			_, size := utf8.DecodeLastRune(shown)
			shown = shown[:len(shown)-size]
		} else {
			shown = append(shown, c)
		}
	}
	return string(shown)
}

// shorten cuts s to at most limit bytes and a mark, in memory of its own.
func shorten(s string, limit int) string {
	if len(s) <= limit {
		return strings.Clone(s)
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "…"
}

func isDigit(c byte) bool  { return '0' <= c && c <= '9' }
func isLetter(c byte) bool { return 'a' <= c|0x20 && c|0x20 <= 'z' }

// isWord reports whether s has a byte at i that may be part of an identifier.
func isWord(s string, i int) bool {
	if i < 0 || i >= len(s) {
		return false
	}
	return isLetter(s[i]) || isDigit(s[i]) || s[i] == '_'
}

// digits counts the digits that s starts with.
func digits(s string) int {
	n := 0
	for n < len(s) && isDigit(s[n]) {
		n++
	}
	return n
}

// between returns the text after the first open and before the next end.
func between(s, open, end string) (string, bool) {
	_, s, opened := strings.Cut(s, open)
	s, _, closed := strings.Cut(s, end)
	return s, opened && closed
}

func containsAny(s string, parts []string) bool {
	for _, part := range parts {
		if strings.Contains(s, part) {
			return true
		}
	}
	return false
}

// indexWordStart finds part where it does not start in the middle of an identifier.
func indexWordStart(s, part string) int {
	for from := 0; ; {
		i := strings.Index(s[from:], part)
		if i < 0 {
			return -1
		}
		if from += i + 1; !isWord(part, 0) || !isWord(s, from-2) {
			return from - 1
		}
	}
}

func hasWordStart(s string, parts []string) bool {
	for _, part := range parts {
		if indexWordStart(s, part) >= 0 {
			return true
		}
	}
	return false
}
