package output

import (
	"regexp"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// assertionLine fits CUDA's "FILE:LINE: FUNCTION: block: [0,0,0], thread: [1,0,0] Assertion `CONDITION` failed."
// and HIP's "FILE:LINE: FUNCTION: Device-side assertion `CONDITION' failed."
var assertionLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("(?:(\\S*:\\d+): )?(.*?): (block: \\[[\\d, ]+\\], thread: \\[[\\d, ]+\\] A|Device-side a)ssertion `(.*?)[`'] failed")
})

var sourceLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\S*:\d+: `) })

// readAssertion fills in a fault's condition and function. The function is as a rule the kernel, but may be one that it calls.
func readAssertion(line string, fault *report.Fault) {
	fault.Detail = ""
	starts := sourceLine().FindAllStringIndex(line[:max(strings.Index(line, "ssertion `"), 0)], -1)
	if len(starts) > 0 { // a launcher may have put its own prefix before it
		line = line[starts[len(starts)-1][0]:]
	}
	match := assertionLine().FindStringSubmatch(line)
	if match == nil {
		return
	}
	place, function, condition := match[1], bareName(match[2]), match[4]
	fault.Detail = shorten(condition, maxMessage/2)
	if place != "" {
		fault.Kernel = shorten(function, maxName)
	}
	if len(line) > maxMessage/3 && place != "" { // the signature of a template would push out the condition
		fault.Message = shorten(place+": "+function+": "+match[3]+"ssertion `"+condition+"` failed.", maxMessage)
	}
}

// bareName takes the return type and the parameters off a __PRETTY_FUNCTION__. It returns "" for one that names nothing.
func bareName(signature string) string {
	signature = strings.ReplaceAll(signature, "(anonymous namespace)", "<unnamed>")
	start, depth := 0, 0
	for i, c := range signature {
		switch {
		case c == '<':
			depth++
		case c == '>':
			depth--
		case depth > 0:
		case c == ' ' || c == '*' || c == '&':
			start = i + 1
		case c == '(':
			return named(signature[start:i])
		}
	}
	return named(signature[start:])
}

func named(function string) string {
	switch function {
	case "operator", "lambda", "[]", "unknown", "<module>", "_call_with_frames_removed":
		return ""
	}
	return strings.TrimSuffix(function, "::operator")
}
