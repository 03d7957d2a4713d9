package output

import (
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

var pytestOutcomes = [...]string{"PASSED", "FAILED", "SKIPPED", "XFAIL", "XPASS", "RERUN", "ERROR"}

// readPytest reads pytest -v. It prints "NODEID " when a test starts, and then the
// outcome on the same line or, under xdist, as "[gw0] [ 50%] PASSED NODEID".
func (t *tests) readPytest(line string, now time.Time) bool {
	before, id, after, named := cutNodeID(line)
	if named && startsPath(before) && endsNodeID(after) {
		before, id = "", before+id
	}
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
		} else if t.startAlone(id, now); statedOutcome(after) != "" {
			t.finishPytest(id, statedOutcome(after), now)
		}
	case t.owner != pytest:
		return false
	case named && strings.HasPrefix(line, "[gw"):
		t.xdist = true
		if strings.HasPrefix(after, " ") { // else the name may be unfinished
			word, folders, _ := strings.Cut(strings.TrimLeft(before[len("[gw"):], "0123456789[]%/ "), " ")
			if t.find(folders+id) != nil {
				id = folders + id
			}
			t.finishPytest(id, word, now)
		}
	case strings.HasPrefix(line, "=") && strings.HasSuffix(line, "==") && strings.Contains(line, " ="):
		t.readPytestHeading(strings.Trim(line, "= "))
	case !t.xdist && strings.TrimSpace(line) != "ERROR" && statedOutcome(line) != "": // a log line may have got that far
		if len(t.running) > 0 {
			t.finishPytest(t.running[0].id, statedOutcome(line), now)
		}
	default:
		return false
	}
	return true
}

// startsPath reports whether the words before a node id may be the start of its path.
func startsPath(before string) bool {
	first, _, _ := strings.Cut(before, " ")
	return first != "" && !strings.ContainsAny(before, ":[") && !slices.Contains(pytestOutcomes[:], first)
}

// endsNodeID reports whether nothing follows a node id but what pytest itself prints there.
func endsNodeID(after string) bool {
	first, _, _ := strings.Cut(strings.TrimSpace(after), " ")
	return strings.HasPrefix(after, " ") && slices.ContainsFunc(pytestOutcomes[:], func(word string) bool { return strings.HasPrefix(word, first) })
}

func (t *tests) finishPytest(id, word string, now time.Time) {
	switch word {
	case "PASSED", "XPASS":
		t.finish(id, report.TestPassed, now)
	case "SKIPPED", "XFAIL":
		t.finish(id, report.TestSkipped, now)
	case "FAILED", "ERROR":
		t.results.add(id, report.TestFailed, 0) // under xdist a teardown fails after its test has ended
		t.finish(id, report.TestFailed, now)
	default:
		t.end(id)
	}
}

// readPytestSummary reads "FAILED NODEID - MESSAGE", which is all that a quiet pytest says of a test by name.
func (t *tests) readPytestSummary(line string) bool {
	word, rest, _ := strings.Cut(line, " ")
	isListed := word == "FAILED" || word == "ERROR"
	isPytests := t.owner == pytest || t.owner == noHarness
	if !isListed || !isPytests || len(t.running) > 0 {
		return false
	}
	folders, id, _, named := cutNodeID(rest)
	if !named || strings.ContainsAny(folders, ":[") {
		return false
	}
	t.results.add(folders+id, report.TestFailed, 0)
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

// statedOutcome returns the outcome in which text ends, its reason and the progress aside, or "".
func statedOutcome(text string) string {
	text = strings.TrimSpace(text)
	first, _, _ := strings.Cut(text, " ")
	if i := strings.LastIndexByte(text, '['); i >= 0 && strings.Trim(text[i:], "[] 0123456789%/") == "" {
		text = strings.TrimSpace(text[:i])
	}
	if i := strings.Index(text, " ("); i >= 0 && strings.HasSuffix(text, ")") {
		text = text[:i]
	}
	for _, outcome := range pytestOutcomes {
		// ERROR is also a level in the log of a test that goes on.
		amidOutput := first == outcome || strings.HasSuffix(text, outcome)
		if outcome == "ERROR" {
			amidOutput = false
		}
		if text == outcome || amidOutput {
			return outcome
		}
	}
	return ""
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
