package output

import (
	"bytes"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

const (
	googleTestRun    = "[ RUN      ] "
	googleTestOK     = "[       OK ] "
	googleTestFailed = "[  FAILED  ] "
	googleTestSkip   = "[  SKIPPED ] "
	googleTestRule   = "[==========] "
	catch2Failed     = `<OverallResult success="false"`
)

var harnessKeywords = [...]string{
	"[ RUN  ", "  OK ] ", googleTestRule, // four spaces in a keyword would make every indented line a suspect
	"<TestCase name=", "</TestCase>", catch2Failed, "##teamcity[test",
	"    Start ", " Test #", " Test  ", " MemCheck ", "% tests passed", "Test project ",
	".py::te", "scheduling tests via", " ======", "PASSED ", "PASSED\n", "PASSED\r", "PASSED\x1b", "FAILED ", "FAILED\n", "FAILED\r", "FAILED\x1b",
	"SKIPPED", " XFAIL ", " XPASS ", "%] ERROR ", "ERROR\x1b[0m ", " RERUN ",
	goRun, goPause, goContinue, goName, goPass, goFail, goSkip, "exit status ",
}

// read takes a finished line that may start or end a test.
func (t *tests) read(line string, now time.Time) {
	if len(line) <= 4*maxName {
		_ = t.readCTest(line, now) || t.readPytestSummary(line) || t.readPytest(line, now) ||
			t.readGoTest(line, now) || t.readGoogleTest(line, now) || t.readCatch2(line, now)
	}
}

// caresForUnfinished reports whether the line may be from a harness that leaves lines open while a test runs.
func (t *tests) caresForUnfinished(line []byte) bool {
	if len(line) == 0 || len(line) > 4*maxName {
		return false
	}
	return t.owner == pytest || t.owner == catch2 || bytes.Contains(line, []byte(".py::")) || bytes.Contains(line, []byte("<TestCase "))
}

// readUnfinished may see a line many times, and [tests.read] will see it again.
func (t *tests) readUnfinished(line string, now time.Time) {
	_ = t.readPytest(line, now) || t.readCatch2(line, now)
}

// readGoogleTest takes the marks anywhere in a line, as after a rank's prefix or a test's unfinished output.
func (t *tests) readGoogleTest(line string, now time.Time) bool {
	if _, name, ok := strings.Cut(line, googleTestRun); ok {
		if name = strings.TrimSpace(name); name != "" && t.claim(googleTest) {
			t.startAlone(name, now).ranks++
		}
		return true
	}
	if t.owner != googleTest && t.owner != noHarness { // --gtest_brief tells only of failures
		return false
	}
	for _, end := range [...]struct {
		mark    string
		outcome report.TestOutcome
	}{{googleTestOK, report.TestPassed}, {googleTestFailed, report.TestFailed}, {googleTestSkip, report.TestSkipped}} {
		if _, rest, ok := strings.Cut(line, end.mark); ok {
			name, _, _ := strings.Cut(rest, " ")
			name = strings.TrimSuffix(name, ",")
			running := t.find(name)
			// The lists at the end repeat the marks, with counts and without times.
			if took, timed := statedTime(rest); running != nil || timed {
				t.results.add(name, end.outcome, took)
			}
			if running != nil {
				if running.ranks--; running.ranks == 0 {
					t.end(running.id)
				}
			}
			return true
		}
	}
	if strings.Contains(line, googleTestRule) {
		t.release()
	}
	return false
}

// readCatch2 reads the XML and TeamCity reporters. The console reporter names
// a test only once it has something to say about it, and not when it ends.
func (t *tests) readCatch2(line string, now time.Time) bool {
	name := ""
	if quoted, ok := between(line, `<TestCase name="`, `"`); ok {
		name = strings.NewReplacer("&lt;", "<", "&gt;", ">", "&quot;", `"`, "&apos;", "'", "&amp;", "&").Replace(quoted)
	} else if quoted, ok := between(line, "##teamcity[testStarted name='", "']"); ok {
		name = strings.NewReplacer("||", "|", "|'", "'", "|[", "[", "|]", "]").Replace(quoted)
	}
	switch {
	case name != "" && t.claim(catch2):
		t.startAlone(name, now)
	case t.owner != catch2 || len(t.running) == 0:
		return false
	case containsAny(line, []string{catch2Failed, "##teamcity[testFailed "}):
		t.running[0].failed = true
	case containsAny(line, []string{"</TestCase>", "##teamcity[testFinished "}):
		outcome := report.TestPassed
		if t.running[0].failed {
			outcome = report.TestFailed
		}
		t.finish(t.running[0].id, outcome, now)
		t.release()
	default:
		return false
	}
	return true
}

// readCTest reads CTest's own lines. Under -V, those of its tests start with their number.
func (t *tests) readCTest(line string, now time.Time) bool {
	if number, name, ok := parseCTestStart(line); ok {
		if t.claim(ctest) {
			t.end(number)
			t.start(number, name, now)
			t.results.retry(name)
		}
		return true
	}
	if t.owner != ctest {
		return false
	}
	if number, ok := parseCTestEnd(line); ok {
		t.finish(number, ctestOutcome(line), now)
		return true
	}
	if strings.HasPrefix(line, "Test project ") || strings.HasPrefix(line[digits(line):], "% tests passed") {
		t.release()
		return true
	}
	return false
}

// parseCTestStart reads "    Start 12: NAME".
func parseCTestStart(line string) (number, name string, ok bool) {
	rest, ok := strings.CutPrefix(strings.TrimLeft(line, " "), "Start ")
	if !ok || !strings.HasPrefix(line, "    ") {
		return "", "", false
	}
	number, name, _ = strings.Cut(strings.TrimSpace(rest), ": ")
	return number, name, name != "" && number != "" && digits(number) == len(number)
}

// parseCTestEnd reads " 3/20 Test #12: NAME ....   Passed    0.20 sec", whose fraction a repeated test lacks.
func parseCTestEnd(line string) (number string, ok bool) {
	lead, rest, _ := strings.Cut(line, "#")
	if lead = strings.Trim(lead, " 0123456789/"); lead != "Test" && lead != "MemCheck" {
		return "", false
	}
	n := digits(rest)
	return rest[:n], n > 0 && strings.HasPrefix(rest[n:], ": ")
}

func ctestOutcome(line string) report.TestOutcome {
	switch {
	case containsAny(line, []string{"***Skipped", "***Not Run (Disabled)"}):
		return report.TestSkipped
	case strings.Contains(line, "   Passed ") && !strings.Contains(line, "***"):
		return report.TestPassed
	}
	return report.TestFailed
}

// withoutTestNames removes from a line the names of tests, which may well spell out a fault.
func withoutTestNames(line string) string {
	if _, _, ok := parseCTestStart(line); ok {
		return ""
	}
	if _, ok := parseCTestEnd(line); ok {
		return ""
	}
	if listed := strings.TrimLeft(line, "\t "); strings.HasPrefix(line, "\t") && strings.HasPrefix(listed[digits(listed):], " - ") {
		return "" // CTest's list of failed tests
	}
	for _, mark := range [...]string{
		googleTestRun, googleTestOK, googleTestFailed, googleTestSkip, goRun, goPause, goContinue, goName, goPass, goFail, goSkip,
		"<TestCase name=", "<Section name=", "##teamcity[testStarted", "##teamcity[testFinished", "_____ ",
	} {
		line, _, _ = strings.Cut(line, mark)
	}
	if before, _, after, ok := cutNodeID(line); ok {
		return before + after
	}
	return line
}
