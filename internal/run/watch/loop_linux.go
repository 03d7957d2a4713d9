package watch

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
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
			if r.handle(signal) && !r.child.endedByItself() {
				return ending{outcome: report.OutcomeInterrupted}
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
		if due(slices.MaxFunc([]time.Time{quiet, s.heartbeat}, time.Time.Compare).Add(r.cfg.Heartbeat)) {
			s.heartbeat = now
			r.relay.Say(heartbeat(r.poll(), now.Sub(quiet)), shortWindow)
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
	trial.Processes = capture.Take(ctx, r.modules, sample, capture.Options{Mode: capture.Unnoticed}).Processes
	diagnose.Report(trial)
	return trial.Verdict.Kind == report.Deadlock && trial.Verdict.Certainty == report.Proven
}

// heartbeat says in one line what the threads are doing.
func heartbeat(sample *procpoll.Sample, silence time.Duration) string {
	const most = 4
	type doing struct{ name, state string }
	var order []doing
	counts := map[doing]int{}
	for _, p := range sample.Processes {
		for _, t := range p.Threads {
			d := doing{p.Name, "running"}
			if where := strings.TrimSpace(t.Syscall.Name + " " + t.Wchan); t.State != 'R' {
				d.state = fmt.Sprintf("%c in %s", t.State, strings.Fields(where + " ?")[0])
			}
			if t.State == 'D' && t.Wchan != "" {
				d.state = "D in " + t.Wchan
			}
			if counts[d]++; counts[d] == 1 {
				order = append(order, d)
			}
		}
	}
	asleep := func(d doing) int { return strings.Count(d.state[:1], "S") }
	slices.SortStableFunc(order, func(a, b doing) int { return asleep(a) - asleep(b) })
	var parts []string
	for _, d := range order[:min(len(order), most)] {
		parts = append(parts, fmt.Sprintf("%d of %q %s", counts[d], d.name, d.state))
	}
	if len(order) > most {
		parts = append(parts, "...")
	}
	return fmt.Sprintf("[hangwatch] no output for %v; threads: %s\n", silence.Round(time.Second), strings.Join(parts, ", "))
}

func (r *run) signals() <-chan os.Signal {
	if r.host == nil {
		return nil
	}
	return r.host.Signals
}

// handle acts on a signal to the watchdog, and reports whether it cancels the job.
func (r *run) handle(received os.Signal) (cancels bool) {
	signal, _ := received.(unix.Signal)
	target := r.child.pid()
	switch signal {
	case unix.SIGTERM, unix.SIGINT, unix.SIGHUP:
		r.cancelled = signal
		return true
	case unix.SIGCHLD:
		r.child.reapOrphans()
		r.stopWithChild()
		return false
	case unix.SIGQUIT:
		if self, _ := procfile.ReadStat(os.Getpid()); !r.ownGroup && self.Foreground == unix.Getpgrp() {
			return false // the terminal has sent it to the command already
		}
	case unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT:
		if r.relay.Resize(); r.ownGroup {
			target = -target
		}
	}
	_ = unix.Kill(target, signal)
	switch signal {
	case unix.SIGTSTP:
		r.suspended = time.Now()
		r.stopWithChild()
	case unix.SIGCONT:
		r.suspended = time.Time{}
	}
	return false
}

// stopWithChild lets the shell see the job stop, if the command has on SIGTSTP.
// A later stop has another cause, and must not put the limits out of action.
func (r *run) stopWithChild() {
	const soon = 5 * time.Second
	if time.Since(r.suspended) > soon {
		return
	}
	if stat, _ := procfile.ReadStat(r.child.pid()); stat.State == 'T' {
		r.suspended = time.Time{}
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
}

// cancelledToo reports whether a signal that has killed the command was meant for the whole job.
func (r *run) cancelledToo() bool {
	if s := r.child.status.signal; r.host == nil || s != unix.SIGTERM && s != unix.SIGINT && s != unix.SIGHUP {
		return false
	}
	return r.cancelled != 0 || !r.pause(shortWindow/2)
}

// pause waits for d while it handles signals. It returns false at once if the job is cancelled.
func (r *run) pause(d time.Duration) bool {
	for over := time.After(d); ; {
		select {
		case <-over:
			return true
		case signal := <-r.signals():
			if r.handle(signal) {
				return false
			}
		}
	}
}
