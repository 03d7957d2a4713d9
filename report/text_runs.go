package report

import (
	"fmt"
	"strings"
)

func (r *Report) runsSummary() string {
	finished, failed, ways := 0, 0, map[string]bool{}
	for _, run := range r.Runs {
		if run.Outcome == OutcomeInterrupted {
			continue
		}
		if finished++; run.Fingerprint != "" {
			failed, ways[run.Fingerprint] = failed+1, true
		}
	}
	summary := fmt.Sprintf("%d of %s failed", failed, counted(finished, "run"))
	if failed > 0 {
		summary += fmt.Sprintf(" (%.3g%%), in %s", 100*float64(failed)/float64(finished), counted(len(ways), "way"))
	} else if finished == len(r.Runs) {
		summary = fmt.Sprintf("all %s passed", counted(finished, "run"))
	}
	if finished < len(r.Runs) {
		summary += fmt.Sprintf("; %d more cancelled", len(r.Runs)-finished)
	}
	return summary
}

// runLines lists the ways in which the runs failed, then gives one report for each.
func (r *Report) runLines() (p page) {
	runs := map[string][]string{}
	for _, run := range r.Runs {
		runs[run.Fingerprint] = append(runs[run.Fingerprint], fmt.Sprint(run.Run))
	}
	var reports page
	for _, run := range r.Runs {
		if run.Report == nil || run.Report.Verdict == nil {
			continue
		}
		same, v := runs[run.Fingerprint], run.Report.Verdict
		what := v.Summary
		if v.Kind != Unknown {
			what = string(v.Kind) + ": " + what
		}
		p.add(plain, "  [%s] %s (%s): %s", run.Fingerprint, counted(len(same), "run"), shorten(strings.Join(same, ", "), 40), what)
		reports.section(page{{bold, fmt.Sprintf("== [%s] run %d ==", run.Fingerprint, run.Run)}})
		reports = append(reports, run.Report.page()...)
	}
	return append(p, reports...)
}

func (r *Report) rerunLines() (p page) {
	const most = 20
	again := r.Rerun
	switch {
	case again == nil:
		return nil
	case again.Reproduced:
		p.add(alarm, "traced rerun: it happened again")
	case again.Outcome == OutcomeInterrupted:
		p.add(bold, "traced rerun: cancelled")
	default:
		p.add(bold, "traced rerun: it did not happen again (exit status %d); tracing and serializing can hide a race", again.ExitCode)
	}
	if again.Verdict != nil && again.Verdict.Kind != Unknown {
		p.add(plain, "  %s: %s", again.Verdict.Kind, again.Verdict.Summary)
	}
	p.pairs("  added: ", again.Env, "=")
	p.quote(again.OutputTail, most)
	return p
}
