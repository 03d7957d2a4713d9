package watch

import (
	"context"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// An ending is why the watch stopped. Its outcome is empty when the command ended by itself.
type ending struct {
	outcome report.Outcome
	limit   limit
	// waitDelayed says that Cmd.WaitDelay passed while its output was still open.
	waitDelayed bool
}

// watch returns when the command has ended, or must be.
func (r *run) watch(ctx context.Context) ending {
	var (
		exited, closed = (<-chan struct{})(r.child.exited), (<-chan struct{})(nil)
		waitDelay      <-chan time.Time
		tests          <-chan struct{}
		crashes        <-chan shim.Crash
		schedule       = schedule{polled: r.start, lookedOut: r.start, heartbeat: r.start}
	)
	if r.cfg.TestTimeout > 0 {
		tests = r.scanner.TestStarted()
	}
	if r.shim != nil {
		crashes = r.shim.Crashes()
	}
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		wake, end := r.doWhatIsDue(ctx, &schedule)
		if end.outcome != "" {
			if r.child.hasExited() && exited != nil { // it made it after all
				wake = time.Now().Add(time.Second)
			} else {
				return end
			}
		}
		timer.Reset(time.Until(wake))
		select {
		case <-timer.C:
		case <-tests:
		case crash := <-crashes:
			r.captureCrash(ctx, crash)
		case signal := <-r.signals():
			if r.handle(signal) {
				if !r.child.endedByItself() {
					return ending{outcome: report.OutcomeInterrupted}
				}
				r.hurry() // the command's status stands, but no reader is waited for
			}
		case <-ctx.Done():
			return ending{outcome: report.OutcomeInterrupted}
		case <-exited:
			if r.cancelledToo() {
				return ending{outcome: report.OutcomeInterrupted}
			}
			exited, closed = nil, r.relay.Closed()
			select {
			case <-closed:
				return ending{}
			case <-time.After(shortWindow): // time for the last bytes, even when a limit has just passed
			}
			if r.child.cmd.WaitDelay > 0 {
				waitDelay = time.After(r.child.cmd.WaitDelay - shortWindow)
			}
		case <-closed:
			return ending{}
		case <-waitDelay:
			return ending{waitDelayed: true}
		}
	}
}

// A schedule holds when each periodic job was last done.
type schedule struct {
	polled, lookedOut, heartbeat time.Time
	// suspects identifies the sleepers that were last checked for a deadlock.
	suspects uint64
}

// doWhatIsDue returns when something will next be due, or that the run must end.
func (r *run) doWhatIsDue(ctx context.Context, s *schedule) (wake time.Time, end ending) {
	now := time.Now()
	wake = now.Add(time.Hour)
	due := func(at time.Time) bool {
		if at.Before(wake) {
			wake = at
		}
		return !now.Before(at)
	}
	due(r.lookInside(now))
	r.relay.Say(r.limitNotice(false))
	if l, found := r.nearestLimit(); found && !now.Before(l.deadline) {
		r.relay.CatchUp() // what has just been written may move the limit
	}
	if l, found := r.nearestLimit(); found {
		if due(l.deadline) {
			return wake, ending{outcome: l.outcome, limit: l}
		}
		for _, before := range lookoutTimes(l.length) {
			if at := l.deadline.Add(-before); at.After(s.lookedOut) && due(at) {
				s.lookedOut = now
				r.lookOut()
			}
		}
	}
	if r.cfg.Heartbeat > 0 {
		quiet := r.lastOutput()
		if due(latest(quiet, s.heartbeat).Add(r.cfg.Heartbeat)) {
			s.heartbeat = now
			r.relay.SayBetweenLines(heartbeat(r.poll(), now.Sub(quiet)))
		}
	}
	if due(s.polled.Add(r.cfg.Poll)) {
		sample := r.poll()
		if r.kernel != nil {
			r.kernel.Poll()
		}
		if r.cfg.FailOnDeadlock && r.provesDeadlock(ctx, sample, &s.suspects) {
			return wake, ending{outcome: report.OutcomeDeadlock}
		}
		s.polled = time.Now()
	}
	return wake, ending{}
}

// provesDeadlock reads stacks and locks, unnoticed, but only when the threads that wait have changed.
func (r *run) provesDeadlock(ctx context.Context, sample *procpoll.Sample, checked *uint64) bool {
	var suspects uint64
	for _, p := range sample.Processes {
		for _, t := range p.Threads {
			// Any thread counts by its id, as it may exit with a lock held. A ticker's turns do not count.
			suspects = suspects*1099511628211 ^ uint64(t.TID)<<32
			if t.State == 'S' && !strings.HasSuffix(t.Syscall.Name, "nanosleep") {
				suspects ^= t.Runs + 1
			}
		}
	}
	if suspects == *checked {
		return false
	}
	*checked = suspects
	trial := &report.Report{Outcome: report.OutcomeSnapshot, PID: r.tree.Root}
	survive(trial, "diagnosis", func() {
		trial.Processes = capture.Take(ctx, r.modules, sample, capture.Options{Mode: capture.Unnoticed}).Processes
		diagnose.Report(trial)
	})
	return trial.Verdict.Kind == report.Deadlock && trial.Verdict.Certainty == report.Proven
}
