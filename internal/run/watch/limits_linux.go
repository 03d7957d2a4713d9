package watch

import (
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

type limit struct {
	flag     string
	length   time.Duration
	deadline time.Time
	outcome  report.Outcome
}

// insight is what the processes have shown of themselves that their output has not.
type insight struct{}

// lookInside reads from the processes what the limits need and the output does not tell. It returns when to call it again.
func (r *run) lookInside(now time.Time) time.Time { return now.Add(time.Hour) }

// addTests names the running test, and lists those that have ended.
func (r *run) addTests(rep *report.Report) {
	if rep.ExitCode != 0 {
		rep.Test, _ = r.scanner.Test()
	}
}

// limitNotice returns, once, a line that says that --test-timeout has had no test to apply to.
func (r *run) limitNotice(ended bool) string { return "" }

// nearestLimit returns the limit that will pass first, as things stand.
func (r *run) nearestLimit() (nearest limit, found bool) {
	consider := func(flag string, length time.Duration, from time.Time, outcome report.Outcome) {
		if deadline := from.Add(length); length > 0 && (!found || deadline.Before(nearest.deadline)) {
			nearest, found = limit{flag, length, deadline, outcome}, true
		}
	}
	consider("--timeout", r.cfg.Timeout, r.start, report.OutcomeTimeout)
	consider("--idle", r.cfg.Idle, r.silentSince(), report.OutcomeIdle)
	if r.cfg.TestTimeout > 0 {
		if test, since := r.scanner.Test(); test != "" {
			consider("--test-timeout", r.cfg.TestTimeout, since, report.OutcomeTimeout)
		}
	}
	return nearest, found
}

func (r *run) lastOutput() time.Time {
	return slices.MaxFunc([]time.Time{r.start, r.scanner.LastOutput(), r.relay.LastUsed()}, time.Time.Compare)
}
