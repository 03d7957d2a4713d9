package output

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

const (
	goRun      = "=== RUN   "
	goPause    = "=== PAUSE "
	goContinue = "=== CONT  "
	goName     = "=== NAME  "
	goPass     = "--- PASS: "
	goFail     = "--- FAIL: "
	goSkip     = "--- SKIP: "
	// goFrame starts the lines that a test binary prints for test2json.
	goFrame = "\x16"
)

var goOutcomes = map[string]report.TestOutcome{goPass: report.TestPassed, goFail: report.TestFailed, goSkip: report.TestSkipped}

// readGoTest reads go test -v and -json, and a test binary under -test.v=test2json.
func (t *tests) readGoTest(line string, now time.Time) bool {
	// framed output reports the end of each subtest at once. Plain output does so when the parent ends.
	scope, framed := "", strings.Contains(line, goFrame)
	if strings.HasPrefix(line, `{"`) && strings.Contains(line, `"Action":"output"`) {
		var event struct{ Package, Output string }
		if json.Unmarshal([]byte(line), &event) != nil {
			return false
		}
		line, scope, framed = event.Output, event.Package+" ", true
	}
	inScope := func(other test) bool { return strings.HasPrefix(other.id, scope) }
	if t.owner == goTest && strings.HasPrefix(line, "exit status ") {
		t.endAll(inScope)
		return true
	}

	mark, name := cutGoMark(line)
	id := scope + name
	// Without -v, failures are told of tests that were never announced.
	if outcome, ends := goOutcomes[mark]; ends && slices.Contains([]harness{goTest, noHarness}, t.owner) {
		if took, timed := statedTime(line); timed {
			t.results.add(id, outcome, took)
		}
	}
	isOurs := mark == goRun || t.owner == goTest
	if name == "" || !isOurs || !t.claim(goTest) {
		return false
	}
	switch mark {
	case goRun:
		// Whatever ran in sequence before it has ended; before a top-level test, everything has.
		topLevel := !strings.Contains(name, "/")
		t.endAll(func(other test) bool {
			ranBefore := !other.parallel && sameRoot(name, other.name)
			hasEnded := topLevel || ranBefore
			return inScope(other) && !isSubtest(id, other.id) && hasEnded
		})
		t.start(id, name, now)
	case goContinue:
		if parent := t.parentOf(id); parent != nil && !framed {
			// Nothing says when a parallel subtest ends, so the parent stands for them all.
			parentID := parent.id
			parent.since = now
			t.endAll(func(other test) bool { return isSubtest(other.id, parentID) })
		} else {
			t.start(id, name, now).parallel = true
		}
	case goName:
		if !framed {
			t.endGoTests(id, now, func(other test) bool { return isSubtest(other.id, id) })
		}
	default:
		t.endGoTests(id, now, func(other test) bool { return other.id == id || isSubtest(other.id, id) })
	}
	return true
}

// endGoTests ends tests at or under id, and starts the clock of those above them anew.
func (t *tests) endGoTests(id string, now time.Time, ended func(test) bool) {
	before := len(t.running)
	if t.endAll(ended); len(t.running) == before {
		return
	}
	for i := range t.running {
		if above := &t.running[i]; above.id == id || isSubtest(id, above.id) {
			above.since = now
		}
	}
}

func (t *tests) parentOf(id string) (parent *test) {
	for i := range t.running {
		above := &t.running[i]
		if isNearer := parent == nil || len(above.id) > len(parent.id); isNearer && isSubtest(id, above.id) {
			parent = above
		}
	}
	return parent
}

// cutGoMark finds a mark and the test after it. A test's own log is indented, and so
// is the end of a subtest; output that lacked a newline may come before any mark.
func cutGoMark(line string) (mark, name string) {
	for _, mark := range [...]string{goRun, goPause, goContinue, goName, goPass, goFail, goSkip} {
		before, rest, ok := strings.Cut(line, mark)
		isLogged := mark[0] == '=' && strings.HasPrefix(before, "    ")
		if !ok || isLogged {
			continue
		}
		name, _, _ = strings.Cut(strings.TrimSpace(rest), " ")
		return mark, name
	}
	return "", ""
}

func isSubtest(id, of string) bool {
	return len(id) > len(of) && id[len(of)] == '/' && strings.HasPrefix(id, of)
}

func sameRoot(a, b string) bool {
	root, _, _ := strings.Cut(a, "/")
	return isSubtest(b, root)
}
