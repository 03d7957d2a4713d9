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
}

// WriteJUnit writes the report as JUnit XML: one test case, or one for each of [Report.Runs].
func (r *Report) WriteJUnit(w io.Writer) error {
	cases, failures := r.junitCases(), 0
	for _, c := range cases {
		if c.kind != "" {
			failures++
		}
	}
	class := "hangwatch"
	if len(r.Command) > 0 {
		class = cmp.Or(path.Base(r.Command[0]), class)
	}

	m := newMarkup(w)
	m.printf(`<?xml version="1.0" encoding="UTF-8"?>` + "\n")
	m.printf(`<testsuites name="hangwatch" tests="%d" failures="%d" errors="0" time="%.3f">`+"\n", len(cases), failures, r.Elapsed)
	m.printf(`  <testsuite name="%s" tests="%d" failures="%d" errors="0" skipped="0" time="%.3f"`, class, len(cases), failures, r.Elapsed)
	if !r.Started.IsZero() {
		m.printf(` timestamp="%s"`, r.Started.UTC().Format("2006-01-02T15:04:05"))
	}
	if r.Host != "" {
		m.printf(` hostname="%s"`, r.Host)
	}
	m.printf(">\n")
	for _, c := range cases {
		m.printf(`    <testcase name="%s" classname="%s" time="%.3f"`, c.name, class, c.elapsed)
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
		if r.Rank != nil { // readers keep only one of the cases with the same name
			name += " (rank " + strconv.Itoa(*r.Rank) + ")"
		}
		c := junitCase{name: name, elapsed: r.Elapsed}
		if r.Failed() {
			c.kind, c.message, c.body = r.failureKind(), r.Headline(), r.Text()
		}
		return []junitCase{c}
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

func (run Run) failed() bool { return run.Fingerprint != "" || run.ExitCode != 0 }

// failureKind is the verdict's kind or, without one, the outcome.
func (r *Report) failureKind() string {
	if r.Verdict != nil && r.Verdict.Kind != "" {
		return string(r.Verdict.Kind)
	}
	return cmp.Or(string(r.Outcome), "failed")
}
