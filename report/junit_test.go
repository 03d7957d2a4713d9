package report

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const hostileMarkup = "\x00\x1b]0;x\a]]>\"'></title></pre><script>document.title='pwned'</script><img src=x>&amp;\xff\ufffe\u202e\n"

type junitSuite struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Cases    []struct {
		Name    string `xml:"name,attr"`
		Class   string `xml:"classname,attr"`
		Time    string `xml:"time,attr"`
		Failure *struct {
			Type    string `xml:"type,attr"`
			Message string `xml:"message,attr"`
			Body    string `xml:",chardata"`
		} `xml:"failure"`
	} `xml:"testcase"`
}

func readJUnit(t *testing.T, r *Report) junitSuite {
	t.Helper()
	var file struct {
		XMLName xml.Name   `xml:"testsuites"`
		Suite   junitSuite `xml:"testsuite"`
	}
	require.NoError(t, xml.Unmarshal([]byte(written(t, r.WriteJUnit)), &file))
	require.Len(t, file.Suite.Cases, file.Suite.Tests)
	return file.Suite
}

func TestJUnitFailure(t *testing.T) {
	r := storedReport(t)
	suite := readJUnit(t, r)
	require.Equal(t, [2]int{1, 1}, [2]int{suite.Tests, suite.Failures})
	c := suite.Cases[0]
	assert.Equal(t, []string{"Queue.Flush", "queue_test", "20.004", "deadlock", r.Headline(), r.Text()},
		[]string{c.Name, c.Class, c.Time, c.Failure.Type, c.Failure.Message, c.Failure.Body})
}

func TestJUnitPass(t *testing.T) {
	suite := readJUnit(t, &Report{Command: []string{"make", "check"}, Outcome: OutcomeExited, Rank: new(3)})
	assert.Zero(t, suite.Failures)
	assert.Equal(t, "make check (rank 3)", suite.Cases[0].Name)
	assert.Nil(t, suite.Cases[0].Failure)
}

func repeatedReport(t testing.TB) *Report {
	return &Report{Command: []string{"./flaky"}, Outcome: OutcomeTimeout, ExitCode: 124, Runs: []Run{
		{Run: 1, Outcome: OutcomeExited},
		{Run: 2, Outcome: OutcomeTimeout, ExitCode: 124, Fingerprint: "a1", Report: storedReport(t)},
		{Run: 3, Outcome: OutcomeTimeout, ExitCode: 124, Fingerprint: "a1"},
		{Run: 4, Outcome: OutcomeExited, ExitCode: 1, Fingerprint: "b2"},
	}}
}

func TestJUnitHasACaseForEachRun(t *testing.T) {
	suite := readJUnit(t, repeatedReport(t))
	require.Equal(t, [2]int{4, 3}, [2]int{suite.Tests, suite.Failures})
	assert.Equal(t, "./flaky (run 1)", suite.Cases[0].Name)
	assert.Nil(t, suite.Cases[0].Failure)
	assert.Equal(t, storedReport(t).Text(), suite.Cases[1].Failure.Body)
	assert.Equal(t, suite.Cases[1].Failure.Message, suite.Cases[2].Failure.Message)
	assert.Contains(t, suite.Cases[2].Failure.Body, "run 2")
	assert.Contains(t, suite.Cases[3].Failure.Message, "status 1")
}

func TestJUnitKeepsHostileTextAsText(t *testing.T) {
	r := filledReport(hostileMarkup)
	for _, r := range []*Report{r, r.Runs[0].Report} {
		name := readJUnit(t, r).Cases[0].Name
		assert.True(t, strings.HasPrefix(name, `\x00\x1b]0;x\a]]>"'></title>`), name)
	}
}

func TestJUnitListsEveryTest(t *testing.T) {
	r := storedReport(t)
	r.Tests = []TestResult{{"A.Passes", TestPassed, 1}, {"A.Fails", TestFailed, 2}, {"A.Skips", TestSkipped, 0}, {r.Test, TestPassed, 0}}
	suite := readJUnit(t, r)
	var failed []string
	for _, c := range suite.Cases {
		if c.Failure != nil {
			failed = append(failed, c.Name)
		}
	}
	assert.Equal(t, []string{"A.Fails", "Queue.Flush"}, failed)
	assert.Equal(t, [2]int{4, 2}, [2]int{suite.Tests, suite.Failures})
	assert.Contains(t, written(t, r.WriteJUnit), `skipped="1"`)
}
