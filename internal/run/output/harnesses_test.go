package output

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func testOf(s *Scanner) string {
	name, _ := s.Test()
	return name
}

var harnessCases = []struct{ running, text string }{
	{"A.B", "\x1b[0;32m[ RUN      ] \x1b[mA.B\r\n"},
	{"", "[ RUN      ] A.B\nno newline[       OK ] A.B (0 ms)\n"},
	{"", "[ RUN      ] P/A.B/0\n[  FAILED  ] P/A.B/0, where GetParam() = 1 (0 ms)\n"},
	{"", "[ RUN      ] A.B\n[  SKIPPED ] A.B (0 ms)\n"},
	{"C.D", "[ RUN      ] A.Crashes\n[ RUN      ] C.D\n"},
	{"A.B", "[0] [ RUN      ] A.B\n[1] [ RUN      ] A.B\n[0] [       OK ] A.B (0 ms)\n"},

	{"a <b>", `<TestCase name="a &lt;b>" filename="a.cpp" line="3">`},
	{"it's", "##teamcity[testStarted name='it|'s']\n"},
	{"", "##teamcity[testStarted name='a']\n##teamcity[testFinished name='a' duration='0']\n"},

	{"slow one", "      Start  9: slow one\n      Start 10: b\n      Start 11: c\n 1/11 Test #10: b ....   Passed    0.01 sec\n"},
	{"b", "      Start  9: a\n      Start 10: b\n 1/11 Test  #9: a ....***Failed    0.01 sec\n"},
	{"outer", "    Start 1: outer\n1: [ RUN      ] A.B\n1:     Start 1: inner\n1: 1/1 Test #1: inner ...   Passed 0.1 sec\n"},
	{"", "    Start 1: a\n1/1 Test #1: a ...***Exception: SegFault 0.1 sec\n[ RUN      ] A.Crashes\n"},
	{"A.B", "    Start 1: a\n    Test #1: a ...   Passed 0.1 sec\n\n100% tests passed, 0 tests failed out of 1\n[ RUN      ] A.B\n"},
	{"", "Start 1: the engine\n"},

	{"t/a.py::test_b", "t/a.py::test_b "},
	{"", "t/a.py::test_b"},
	{"my tests/a b.py::test_b", "my tests/a b.py::test_a PASSED [ 50%]\nmy tests/a b.py::test_b "},
	{"", "my tests/a.py::test_b PASSED [100%]\n"},
	{"", "scheduling tests via LoadScheduling\nmy tests/a.py::test_a \n[gw0] [100%] PASSED my tests/a.py::test_a \n"},
	{"", "FAILED a.py::test_b - assert 0\n"},
	{"a.py::T::test_b[x [1] y]", "a.py::T::test_b[x [1] y] "},
	{"a.py::test_b[x y]", "a.py::test_a \x1b[32mPASSED\x1b[0m\x1b[32m [ 50%]\x1b[0m\r\na.py::test_b[x y] "},
	{"", "a.py::test_b SKIPPED (no GPU)     [100%]\n"},
	{"a.py::test_b", "a.py::test_b \nERROR some logger\n[ RUN      ] Child.Test\n"},
	{"", "a.py::test_b says hello\nPASSED\n"},
	{"", "a.py::test_b FAILED [100%]\n====== FAILURES ======\n[ RUN      ] Child.Crashes\n"},
	{"A.B", "a.py::test_b PASSED [100%]\n======= 1 passed in 0.01s =======\n[ RUN      ] A.B\n"},
	{"a.py::test_b", "scheduling tests via LoadScheduling\n\na.py::test_a \na.py::test_b \na.py::test_c \n[gw0] [ 33%] PASSED a.py::test_a "},

	{"TestB", "=== RUN   TestA\n--- PASS: TestA (0.00s)\n=== RUN   TestB\n"},
	{"TestA/two", "=== RUN   TestA\n=== RUN   TestA/one\n=== RUN   TestA/two\n"},
	{"TestA", "=== RUN   TestA\n=== RUN   TestA/one\n=== NAME  TestA\n"},
	{"TestB", "=== RUN   TestA\n=== PAUSE TestA\n=== RUN   TestB\n"},
	{"TestB", "=== RUN   TestA\n=== PAUSE TestA\n=== RUN   TestB\n=== PAUSE TestB\n=== CONT  TestA\n=== CONT  TestB\n--- FAIL: TestA (0.00s)\n"},
	{"TestA", "=== RUN   TestA\n=== RUN   TestA/x\n=== PAUSE TestA/x\n=== CONT  TestA/x\n"},
	{"TestA/x", "\x16=== RUN   TestA\n\x16=== RUN   TestA/x\n\x16=== PAUSE TestA/x\n\x16=== NAME  TestA\n\x16=== CONT  TestA/x\n"},
	{"TestA", "=== RUN   TestA\n        === RUN   TestLogged\n[ RUN      ] Child.Test\n"},
	{"", "=== RUN   TestA\nexit status 2\n"},
	{"TestA", `{"Action":"output","Package":"p","Test":"TestA","Output":"=== RUN   TestA\n"}` + "\n" +
		`{"Action":"output","Package":"q","Test":"TestB","Output":"=== RUN   TestB\n"}` + "\n"},
}

// variants returns a text as it is, and as terminals, Windows and programs that stamp lines pass it on.
func variants(text string) []string {
	all := []string{text, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\n\n"), strings.ReplaceAll(text, "\n", "\x1b[0m\n")}
	for _, before := range []string{
		"\x1b[1;32m", "2026-01-05T10:00:00.1234567Z ", "2026-01-05 10:00:00,123 ", "[2026-01-05T10:00:00+01:00] ", "[10:00:00] ", "Jan 05 10:00:00 ",
		"1767607200.123456 ", "[   12.345678] ", "\x1b[2m10:00:00\x1b[0m ",
	} {
		var stamped strings.Builder
		for line := range strings.Lines(text) {
			stamped.WriteString(before + line)
		}
		all = append(all, stamped.String())
	}
	return all
}

func TestHarnessLines(t *testing.T) {
	for _, c := range harnessCases {
		for _, text := range variants(c.text) {
			assert.Equal(t, c.running, testOf(scanned(text)), "%q", text)
			assert.Equal(t, c.running, testOf(scanned(strings.Split(text, "")...)), "byte by byte: %q", text)
		}
	}
}

func TestChangesAreSignalled(t *testing.T) {
	s := NewScanner(epoch)
	stream := s.Stream()
	for i, step := range []struct {
		text      string
		signalled bool
		since     int
	}{
		{"a.py::test_a ", true, 0},
		{"output\n", false, 0},
		{"PASSED\na.py::test_b ", true, 2},
		{"RERUN\na.py::test_b ", true, 3},
	} {
		stream.Scan([]byte(step.text), second(i))
		assert.Equal(t, step.signalled, len(s.TestStarted()) == 1, step.text)
		if len(s.TestStarted()) == 1 {
			<-s.TestStarted()
		}
		_, since := s.Test()
		assert.Equal(t, second(step.since), since, step.text)
	}
}

func TestSubtestsDoNotUseUpTheirParentsTime(t *testing.T) {
	name, since := scanned("\x16=== RUN   TestA\n", "\x16=== RUN   TestA/x\n", "\x16--- PASS: TestA/x (1.00s)\n").Test()
	assert.Equal(t, "TestA", name)
	assert.Equal(t, second(3), since)
}
