package output

import (
	"slices"
	"strings"
	"time"
)

var pytestOutcomes = [...]string{"PASSED", "FAILED", "SKIPPED", "XFAIL", "XPASS", "RERUN", "ERROR"}

// readPytest reads pytest -v. It prints "NODEID " when a test starts, and then the
// outcome on the same line or, under xdist, as "[gw0] [ 50%] PASSED NODEID".
func (t *tests) readPytest(line string, now time.Time) bool {
	before, id, after, named := cutNodeID(line)
	switch {
	case strings.HasPrefix(line, "scheduling tests via "):
		if t.claim(pytest) {
			t.xdist = true
		}
	case named && before == "" && strings.HasPrefix(after, " "):
		if !t.claim(pytest) {
			break
		}
		if t.xdist {
			t.start(id, id, now)
		} else if t.startAlone(id, now); statesOutcome(after) {
			t.end(id)
		}
	case t.owner != pytest:
		return false
	case named && strings.HasPrefix(line, "[gw"):
		t.xdist = true
		if strings.HasPrefix(after, " ") { // else the name may be unfinished
			t.end(id)
		}
	case strings.HasPrefix(line, "=") && strings.HasSuffix(line, "==") && strings.Contains(line, " ="):
		t.readPytestHeading(strings.Trim(line, "= "))
	case !t.xdist && strings.TrimSpace(line) != "ERROR" && statesOutcome(line): // a log line may have got that far
		t.endAll(func(test) bool { return true })
	default:
		return false
	}
	return true
}

func (t *tests) readPytestHeading(title string) {
	_, took, _ := strings.Cut(title, " in ")
	switch {
	case title == "test session starts", durationLength(took) > 0:
		t.release()
	case slices.Contains([]string{"FAILURES", "ERRORS", "PASSES", "warnings summary", "short test summary info"}, title):
		t.endAll(func(test) bool { return true })
	}
}

// statesOutcome reports whether text ends in an outcome, its reason and the progress aside.
func statesOutcome(text string) bool {
	text = strings.TrimSpace(text)
	first, _, _ := strings.Cut(text, " ")
	if i := strings.LastIndexByte(text, '['); i >= 0 && strings.Trim(text[i:], "[] 0123456789%/") == "" {
		text = strings.TrimSpace(text[:i])
	}
	if i := strings.Index(text, " ("); i >= 0 && strings.HasSuffix(text, ")") {
		text = text[:i]
	}
	return slices.ContainsFunc(pytestOutcomes[:], func(outcome string) bool {
		// ERROR is also a level in the log of a test that goes on.
		return text == outcome || outcome != "ERROR" && (first == outcome || strings.HasSuffix(text, outcome))
	})
}

// cutNodeID splits a line around the first "FILE.py::TEST[PARAMETERS]", whose parameters may hold spaces.
func cutNodeID(line string) (before, id, after string, ok bool) {
	middle := strings.Index(line, ".py::")
	if middle < 0 {
		return line, "", "", false
	}
	start, end := strings.LastIndexByte(line[:middle], ' ')+1, len(line)
	if i := strings.IndexAny(line[middle:], " ["); i >= 0 {
		end = middle + i
	}
	if strings.HasPrefix(line[end:], "[") {
		// The parameters end at the first bracket that closes theirs or, if theirs do not pair, at any before a space.
		closing := closingBracket(line[end:])
		if closing < 0 {
			closing = strings.Index(line[end:], "] ")
		}
		if end += closing + 1; closing < 0 {
			end = len(line)
		}
		for end < len(line) && line[end] != ' ' { // xdist's "@group"
			end++
		}
	}
	return line[:start], line[start:end], line[end:], true
}

func closingBracket(s string) int {
	depth := 0
	for i := range len(s) {
		switch s[i] {
		case '[':
			depth++
		case ']':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}
