package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestReportsAreWrittenAfterASuccess(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, "hangwatch --json r.json --junit r.xml --html r.html echo fine")
	r := j.report("r.json")
	assert.Equal(t, report.OutcomeExited, r.Outcome)
	assert.Equal(t, []string{"echo", "fine"}, r.Command)
	assert.Nil(t, r.Verdict)
	assert.NotContains(t, j.read("r.xml"), "<failure")
	assert.Contains(t, j.read("r.html"), "</html>")
	assert.Empty(t, j.read("stderr"))
	entries, err := os.ReadDir(j.dir)
	require.NoError(t, err)
	assert.Len(t, entries, 5, "no temporary file is left")
}

func TestPathsTakeThePidAndTheRank(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --json '%r-%p-%%' sh -c 'printf $$'`, "PMI_RANK=3", "PMI_SIZE=4")
	assert.Equal(t, 3, *j.report("3-" + j.read("stdout") + "-%").Rank)
}

func TestReportReachesEveryKindOfTarget(t *testing.T) {
	const run = "hangwatch $SOON --json "
	cases(t, map[string]string{
		"dash":           run + "- subject nap | tail -n +2 >got",
		"stdout":         run + "/dev/stdout subject nap >log; tail -n +2 log >got",
		"link to stdout": "ln -s /dev/stdout link; " + run + "link subject nap >log; tail -n +2 log >got",
		"descriptor":     run + "/dev/fd/5 subject nap 5>got; test $? = 124",
		"substitution":   run + ">(cat >got) subject nap; wait $!",
		"FIFO":           "mkfifo fifo; cat fifo >got & " + run + "fifo subject nap; wait $! && test -p fifo",
		"link":           "touch got; ln -s got link; " + run + "link subject nap; test -L link",
		"dangling link":  "mkdir d; ln -s ../got d/link; " + run + "d/link subject nap; test -L d/link",
	}, func(t *testing.T, script string) {
		assert.Contains(t, functions(finish(t, 0, script).report("got")), "nap")
	})
}

func TestReportReplacesTheOldOneWhole(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, "echo old >r; chmod 600 r; exec 5<r; hangwatch --json r cat r; cat <&5; stat -c %a r")
	assert.Equal(t, "old\nold\n600\n", j.read("stdout"), "an earlier reader goes on seeing the old file")
	assert.Equal(t, 0, j.report("r").ExitCode)
}

func TestFileInAFolderThatMayNotBeWritten(t *testing.T) {
	t.Parallel()
	run := "mkdir d; touch d/r; chmod 666 d/r; chmod 555 d; trap 'chmod 755 d' EXIT; " + testprog.Strict(t) + " hangwatch --json "
	assert.Equal(t, 3, finish(t, 3, run+"d/r sh -c 'exit 3'").report("d/r").ExitCode)
	assert.Contains(t, finish(t, 125, run+"d/new true").headline(), "d/new cannot be written: permission denied")
}

func TestLateFailureIsNamedAndKeepsTheStatus(t *testing.T) {
	cases(t, map[string][2]string{
		"full device":    {"hangwatch --json /dev/full", "/dev/full could not be written: no space"},
		"folder gone":    {"mkdir d; hangwatch --json d/r", "d/r could not be written: no such file"},
		"FIFO, unopened": {"mkfifo fifo; hangwatch --json fifo", "fifo could not be written"},
	}, func(t *testing.T, c [2]string) {
		j := finish(t, 3, c[0]+" --junit other sh -c 'rm -rf d; exit 3'")
		assert.Equal(t, 1, strings.Count(j.read("stderr"), c[1]))
		assert.Contains(t, j.read("other"), "<failure")
	})
}

func TestFailedWriteLeavesTheOldReport(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `echo old >r; (ulimit -f 1; hangwatch $SOON --json r subject nap) 2>&1 | cat >log; ls -A`)
	assert.Contains(t, j.read("log"), "r could not be written: file too large")
	assert.Equal(t, "old\n", j.read("r"))
	assert.NotContains(t, j.read("stdout"), ".hangwatch")
}

func TestJUnitNamesTheHungTest(t *testing.T) {
	t.Parallel()
	var suites struct {
		Cases []struct {
			Name    string `xml:"name,attr"`
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	require.NoError(t, xml.Unmarshal([]byte(finish(t, 124, "hangwatch $SOON --junit r subject nap").read("r")), &suites))
	require.Len(t, suites.Cases, 1)
	assert.Equal(t, "Subject.Ready", suites.Cases[0].Name)
	assert.Contains(t, suites.Cases[0].Failure, "subject.c")
}

func TestGitHubGetsAnAnnotationAndASummary(t *testing.T) {
	t.Parallel()
	workspace, err := filepath.Abs(".")
	require.NoError(t, err)
	env := []string{"GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY=summary", "GITHUB_WORKSPACE=" + workspace}

	j := finish(t, 124, "echo earlier >summary; hangwatch $SOON subject nap", env...)
	assert.Len(t, regexp.MustCompile(`(?m)^::error file=testdata/subject\.c,line=\d+`).FindAllString(j.read("stderr"), -1), 1)
	assert.Regexp(t, `(?s)^earlier\n.*nap`, j.read("summary"))

	j = finish(t, 1, "hangwatch true && hangwatch false", env...)
	assert.Empty(t, j.read("stderr"))
	assert.NoFileExists(t, j.path("summary"))
}

func TestReportKeepsNoSecret(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch $SOON --json r subject nap", "API_TOKEN=hunter2", "HIP_VISIBLE_DEVICES=3")
	assert.NotContains(t, j.read("r")+j.read("stderr"), "hunter2")
	assert.Equal(t, "3", j.report("r").GPU.Env["HIP_VISIBLE_DEVICES"])
}
