package output

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func resultsOf(s *Scanner) string {
	var words []string
	for _, result := range s.Results() {
		words = append(words, result.Name+"="+string(result.Outcome))
	}
	return strings.Join(words, ", ")
}

func TestResults(t *testing.T) {
	for text, want := range map[string]string{
		"[ RUN      ] A.B\n[       OK ] A.B (3 ms)\n[ RUN      ] A.C/0\n[  FAILED  ] A.C/0, where GetParam() = 1 (0 ms)\n" +
			"[==========] 2 tests ran.\n[  FAILED  ] 1 test, listed below:\n[  FAILED  ] A.C/0\n": "A.B=passed, A.C/0=failed",
		"[  FAILED  ] Brief.Fails (1 ms)\n": "Brief.Fails=failed",
		"[0] [ RUN      ] A.B\n[1] [ RUN      ] A.B\n[0] [  FAILED  ] A.B (0 ms)\n[1] [       OK ] A.B (0 ms)\n": "A.B=failed",

		"<TestCase name=\"a\">\n<OverallResult success=\"false\"/>\n</TestCase>\n<TestCase name=\"b\">\n</TestCase>\n": "a=failed, b=passed",

		"    Start 1: a\n1/2 Test #1: a ...***Failed  0.1 sec\n[  FAILED  ] Inner.Test (0 ms)\n" +
			"    Start 2: b\n2/2 Test #2: b ...***Skipped  0.1 sec\n": "a=failed, b=skipped",
		"    Start 1: a\n1/1 Test #1: a ...***Failed  0.1 sec\n    Start 1: a\n    Test #1: a ...   Passed  0.1 sec\n": "a=passed",

		"a b.py::test_a FAILED [ 33%]\na b.py::test_b says hello\nPASSED\na b.py::test_c XFAIL (why) [100%]\n": "a b.py::test_a=failed, a b.py::test_c=skipped",
		"a.py::test_a RERUN [ 50%]\na.py::test_a PASSED [ 50%]\na.py::test_b says hello\nPASSED\n":             "a.py::test_a=passed, a.py::test_b=passed",
		"scheduling tests via LoadScheduling\na.py::test_a \n[gw0] [ 50%] FAILED a.py::test_a \n":              "a.py::test_a=failed",
		".F [100%]\nFAILED a.py::test_b - assert 0\n":                                                          "a.py::test_b=failed",

		"=== RUN   TestA\n=== RUN   TestA/x\n--- FAIL: TestA (0.01s)\n    --- SKIP: TestA/x (0.00s)\n": "TestA=failed, TestA/x=skipped",
		"--- FAIL: TestQuiet (1.50s)\n": "TestQuiet=failed",
	} {
		for _, text := range variants(text) {
			assert.Equal(t, want, resultsOf(scanned(text)), text)
		}
	}
}

func TestResultsHaveTheirTimes(t *testing.T) {
	s := scanned("--- FAIL: TestQuiet (1.50s)\n[  FAILED  ] A.B (12 ms)\na.py::test_a ", "PASS", "ED", " [100%]\n")
	assert.Equal(t, []report.TestResult{
		{Name: "TestQuiet", Outcome: report.TestFailed, Elapsed: 1.5},
		{Name: "A.B", Outcome: report.TestFailed, Elapsed: 0.012},
		{Name: "a.py::test_a", Outcome: report.TestPassed, Elapsed: 2},
	}, s.Results())
}

func TestAFailureIsKeptPastTheBound(t *testing.T) {
	var r results
	for i := range 2 * maxResults {
		r.add(fmt.Sprint(i), report.TestPassed, 0)
	}
	r.add("last", report.TestFailed, 0)
	assert.Len(t, r.list, maxResults+1)
}

func TestGoesPast(t *testing.T) {
	assert.True(t, GoesPast("[       OK ] A.B (1 ms)\n", "A.B"))
	assert.True(t, GoesPast("OK ] A.B (1 ms)\n[ RUN      ] A.C\n", "A.B"))
	assert.False(t, GoesPast("A.B has something to say\n", "A.B"))
}

func TestCountPytestFailures(t *testing.T) {
	assert.Equal(t, 3, CountPytestFailures(scanned("FATAL\ntest_F.py ..F.s  [ 40%]\n.E.F").Summary().Tail))
}
