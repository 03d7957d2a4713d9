package watch

import (
	"fmt"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// survive runs a step that adds to the report. If it panics, the report says so and keeps its stacks.
func survive(rep *report.Report, step string, work func()) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		gap := report.Gap{Source: step, Reason: fmt.Sprintf("hangwatch failed: %v", cause), Remedy: "report this as a bug in hangwatch, with the --json file"}
		if !slices.Contains(rep.Gaps, gap) {
			rep.Gaps = slices.Insert(rep.Gaps, 0, gap)
		}
		succeeded := rep.Outcome == report.OutcomeExited && rep.ExitCode == 0
		if rep.Verdict == nil && !succeeded {
			rep.Verdict = &report.Verdict{
				Kind: report.Unknown, Certainty: report.Likely, Blame: report.BlameUnknown,
				Summary: "there is no verdict", Notes: []string{"a step of hangwatch's own failed (" + step + "); the stacks are as they were taken"},
			}
		}
	}()
	work()
}
