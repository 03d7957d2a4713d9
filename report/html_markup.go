package report

import (
	"bufio"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A markup writes HTML or XML. It escapes every string that is not a format,
// so no text of the watched program's can become a tag or end an attribute.
type markup struct{ out *bufio.Writer }

func newMarkup(w io.Writer) markup { return markup{bufio.NewWriterSize(w, 64<<10)} }

// printf takes a constant format, and strings and numbers of any type.
func (m markup) printf(format string, args ...any) {
	for i, arg := range args {
		if v := reflect.ValueOf(arg); v.Kind() == reflect.String {
			args[i] = escapeMarkup(v.String())
		}
	}
	_, _ = fmt.Fprintf(m.out, format, args...) // flush returns the error
}

func (m markup) flush() error { return m.out.Flush() }

// escapeMarkup also spells out the characters that XML forbids or that would reorder a line.
func escapeMarkup(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for _, r := range s {
		switch {
		case r == '&':
			b.WriteString("&amp;")
		case r == '<':
			b.WriteString("&lt;")
		case r == '>':
			b.WriteString("&gt;")
		case r == '"':
			b.WriteString("&quot;")
		case ' ' <= r && r <= '~', r == '\n', r == '\t', r >= utf8.RuneSelf && strconv.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}
