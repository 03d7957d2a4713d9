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
		deadline := from.Add(length)
		if isNearer := !found || deadline.Before(nearest.deadline); length > 0 && isNearer {
			nearest, found = limit{flag, length, deadline, outcome}, true
		}
	}
	consider("--timeout", r.cfg.Timeout, r.start, report.OutcomeTimeout)
	consider("--idle", r.cfg.Idle, r.silentSince(), report.OutcomeIdle)
	if r.cfg.TestTimeout > 0 {
		if test, running := r.longestTest(); running {
			consider("--test-timeout", r.cfg.TestTimeout, test.since, report.OutcomeTimeout)
		}
	}
	return nearest, found
}

// lastOutput returns when the command last printed something that counts, flushed or not.
func (r *run) lastOutput() time.Time {
	if r.cfg.Progress != nil {
		return latest(r.start, r.insight.printed, r.scanner.LastProgress())
	}
	return latest(r.start, r.insight.printed, r.scanner.LastOutput(), r.relay.LastUsed())
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
