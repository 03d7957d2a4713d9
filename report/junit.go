package report

import (
	"cmp"
	"io"
	"path"
	"strconv"
	"strings"
)

// maxJUnitBody keeps a failure well inside what XML parsers accept as one text.
const maxJUnitBody = 1 << 20

type junitCase struct {
	name    string
	elapsed Seconds
	// kind is empty for a pass.
	kind, message, body string
	// skipped says why there is no result.
	skipped string
}

// WriteJUnit writes the report as JUnit XML: a test case for each of [Report.Runs] or
// of [Report.Tests], and one for the command if it failed or has no others.
func (r *Report) WriteJUnit(w io.Writer) error {
	cases, failures, skipped := r.junitCases(), 0, 0
	for _, c := range cases {
		if c.kind != "" {
			failures++
		}
		if c.skipped != "" {
			skipped++
		}
	}
	class := "hangwatch"
	if len(r.Command) > 0 {
		class = cmp.Or(path.Base(r.Command[0]), class)
	}

	m := newMarkup(w)
	m.printf(`<?xml version="1.0" encoding="UTF-8"?>` + "\n")
	m.printf(`<testsuites name="hangwatch" tests="%d" failures="%d" errors="0" time="%.3f">`+"\n", len(cases), failures, r.Elapsed)
	m.printf(`  <testsuite name="%s" tests="%d" failures="%d" errors="0" skipped="%d" time="%.3f"`, class, len(cases), failures, skipped, r.Elapsed)
	if !r.Started.IsZero() {
		m.printf(` timestamp="%s"`, r.Started.UTC().Format("2006-01-02T15:04:05"))
	}
	if r.Host != "" {
		m.printf(` hostname="%s"`, r.Host)
	}
	m.printf(">\n")
	for _, c := range cases {
		m.printf(`    <testcase name="%s" classname="%s" time="%.3f"`, c.name, class, c.elapsed)
		if c.skipped != "" {
			m.printf(">\n      <skipped message=\"%s\"/>\n    </testcase>\n", c.skipped)
			continue
		}
		if c.kind == "" {
			m.printf("/>\n")
			continue
		}
		if len(c.body) > maxJUnitBody {
			c.body = c.body[:maxJUnitBody] + "\n[cut at 1 MiB; the JSON report has the rest]\n"
		}
		m.printf(">\n      <failure type=\"%s\" message=\"%s\">%s</failure>\n    </testcase>\n", c.kind, c.message, c.body)
	}
	m.printf("  </testsuite>\n</testsuites>\n")
	return m.flush()
}

func (r *Report) junitCases() []junitCase {
	name := cmp.Or(r.Test, strings.Join(r.Command, " "), "hangwatch")
	if len(r.Runs) == 0 {
		return r.junitTests(name)
	}

	firstLike := map[string]Run{}
	for _, run := range r.Runs {
		if run.Report != nil {
			firstLike[run.Fingerprint] = run
		}
	}
	cases := make([]junitCase, len(r.Runs))
	for i, run := range r.Runs {
		c := &cases[i]
		*c = junitCase{name: name + " (run " + strconv.Itoa(run.Run) + ")", elapsed: run.Elapsed}
		first, described := firstLike[run.Fingerprint]
		switch {
		case !run.failed():
		case run.Report != nil:
			c.kind, c.message, c.body = run.Report.failureKind(), run.Report.Headline(), run.Report.Text()
		case described:
			c.kind, c.message = first.Report.failureKind(), first.Report.Headline()
			c.body = "The same failure as run " + strconv.Itoa(first.Run) + ", which has the report."
		default:
			c.kind = cmp.Or(string(run.Outcome), "failed")
			c.message = "hangwatch: " + c.kind + " with status " + strconv.Itoa(run.ExitCode)
		}
	}
	return cases
}

// junitTests returns the cases of a single run. name is that of the running test, or else of the command.
func (r *Report) junitTests(name string) (cases []junitCase) {
	rank := ""
	if r.Rank != nil { // readers keep only one of the cases with the same name
		rank = " (rank " + strconv.Itoa(*r.Rank) + ")"
	}
	for _, test := range r.Tests {
		c := junitCase{name: test.Name + rank, elapsed: test.Elapsed}
		switch test.Outcome {
		case TestPassed:
		case TestFailed:
			c.kind, c.message, c.body = "failed", "it failed", "The command's own output says why."
		case TestSkipped:
			c.skipped = "it was skipped"
		default:
			c.skipped = "it ran, but its result was not printed"
		}
		if test.Name != name || !r.Failed() {
			cases = append(cases, c)
		}
	}
	own := junitCase{name: name + rank, elapsed: r.Elapsed}
	if r.Failed() {
		own.kind, own.message, own.body = r.failureKind(), r.Headline(), r.Text()
	}
	if r.Failed() || len(cases) == 0 {
		cases = append(cases, own)
	}
	return cases
}

func (run Run) failed() bool { return run.Fingerprint != "" || run.ExitCode != 0 }

// failureKind is the verdict's kind or, without one, the outcome.
func (r *Report) failureKind() string {
	if r.Verdict != nil && r.Verdict.Kind != "" {
		return string(r.Verdict.Kind)
	}
	return cmp.Or(string(r.Outcome), "failed")
}
