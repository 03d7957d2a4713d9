package ansi

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStrip(t *testing.T) {
	for line, want := range map[string]string{
		"plain":                       "plain",
		"\x1b[1;31mred\x1b[0m text":   "red text",
		"\x1b[38:5:1mcolons\x1b[?25h": "colons",
		"tput\x1b(B\x1b[m's reset":    "tput's reset",
		"\x1b]0;a title\atext":        "text",
		"\x1b]8;;http://x\x1b\\link":  "link",
		"cut short\x1b[1;":            "cut short",
		"last\x1b":                    "last",
	} {
		assert.Equal(t, want, string(Strip([]byte(line))), "%q", line)
	}
}
