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

// nearestLimit returns the limit that will pass first, as things stand.
func (r *run) nearestLimit() (nearest limit, found bool) {
	consider := func(flag string, length time.Duration, from time.Time, outcome report.Outcome) {
		if deadline := from.Add(length); length > 0 && (!found || deadline.Before(nearest.deadline)) {
			nearest, found = limit{flag, length, deadline, outcome}, true
		}
	}
	consider("--timeout", r.cfg.Timeout, r.start, report.OutcomeTimeout)
	consider("--idle", r.cfg.Idle, r.lastOutput(), report.OutcomeIdle)
	if r.cfg.TestTimeout > 0 {
		if test, since := r.scanner.Test(); test != "" {
			consider("--test-timeout", r.cfg.TestTimeout, since, report.OutcomeTimeout)
		}
	}
	return nearest, found
}

func (r *run) lastOutput() time.Time {
	return slices.MaxFunc([]time.Time{r.start, r.scanner.LastOutput(), r.relay.TerminalUsed()}, time.Time.Compare)
}
