package github

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func spinAt(file, said string) *report.Report {
	return &report.Report{
		Command: []string{"./ring_test"}, Outcome: report.OutcomeTimeout, ExitCode: 124, Test: said,
		Verdict: &report.Verdict{Kind: report.Spin, Certainty: report.Likely, Summary: "100% CPU in drain", Culprits: []int{7}},
		Processes: []report.Process{{PID: 7, Threads: []report.Thread{{
			TID: 7, Name: said, State: "R", Blamed: true,
			Frames: []report.Frame{{Function: "drain", File: file, Line: 21, User: true}, {Function: "main", File: file, Line: 40, User: true}},
		}}}},
		Groups:     []report.Group{{TIDs: []int{7}}},
		OutputTail: []report.Line{{Text: said, Count: 1}},
	}
}

func TestAnnotationMarksTheCulpritsLine(t *testing.T) {
	for _, c := range [][3]string{
		{"/ws/repo/build/../src/ring.c", "/ws/repo", "src/ring.c"},
		{"/ws/repo/src/ring.c", "/ws/repo/", "src/ring.c"},
		{"/ws/repo2/ring.c", "/ws/repo", "/ws/repo2/ring.c"},
		{"/ws/ring.c", "", "/ws/ring.c"},
		{"./ring.c", "/ws", "ring.c"},
		{"a,b:c%\n.c", "/ws", "a%2Cb%3Ac%25?.c"},
	} {
		command := Annotation(spinAt(c[0], "Ring.Drains"), c[1])
		assert.True(t, strings.HasPrefix(command, "::error file="+c[2]+",line=21,title=hangwatch%3A "), command)
		assert.Contains(t, command, "100%25 CPU in drain")
	}
}

func TestAnnotationWithoutALine(t *testing.T) {
	assert.Regexp(t, `^::error title=[^:,]+::hangwatch: `, Annotation(&report.Report{Outcome: report.OutcomeTimeout, ExitCode: 124}, ""))
}

func TestSummaryHasTheStack(t *testing.T) {
	assert.Regexp(t, "(?s)^\n### hangwatch: [^\n]*spin.*\n```text\n.*drain.*main.*\n```\n\n$", Summary(spinAt("/ws/ring.c", "Ring.Drains")))
}

func TestLargeReportsAreCut(t *testing.T) {
	r := spinAt("/ws/ring.c", "x")
	for range 20_000 {
		r.Verdict.Notes = append(r.Verdict.Notes, strings.Repeat("`é", 100))
	}
	assert.Less(t, len(Summary(r)), 1<<20)
	assert.Less(t, len(Annotation(r, "")), 4*maxMessage)
}

// outsideFences returns the lines that CommonMark does not take as code.
func outsideFences(t *testing.T, markdown string) (lines []string) {
	open := ""
	for line := range strings.SplitSeq(markdown, "\n") {
		switch {
		case open == "" && strings.HasPrefix(line, "```"):
			open = strings.TrimSuffix(line, "text")
		case open == "":
			lines = append(lines, line)
		case strings.HasPrefix(strings.TrimSpace(line), open):
			open = ""
		}
	}
	require.Empty(t, open, "a fence stays open")
	return lines
}

func FuzzTextStaysText(f *testing.F) {
	f.Add("\x1b]0;x\a\r\n::error::a\n```\n<script>alert(1)</script> [x](y) @team")
	f.Add("````")
	f.Fuzz(func(t *testing.T, said string) {
		r := spinAt("/ws/"+said, said)
		command := Annotation(r, "/ws")
		assert.NotContains(t, command, "\x1b")
		assert.Regexp(t, "^::error (file=[^:,\r\n]*,line=21,)?title=[^:,\r\n]*::[^\r\n]*$", command)
		for _, line := range outsideFences(t, Summary(r)) {
			assert.Regexp(t, "^(|### [^<>`*_@[\r]*|<details><summary>[\\w ]*</summary>|</details>)$", line)
		}
	})
}

func TestOneRankDoesNotSpeakForItsJob(t *testing.T) {
	assert.True(t, SpeaksForJob(&report.Report{}))
	assert.True(t, SpeaksForJob(&report.Report{Rank: new(0), WorldSize: 1}))
	assert.False(t, SpeaksForJob(&report.Report{Rank: new(0), WorldSize: 4}))
}
