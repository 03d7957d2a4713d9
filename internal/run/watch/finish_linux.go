package watch

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// readerPatience is how long a reader that takes nothing may hold up a report.
	readerPatience = 2 * time.Second
	// peerTime is how long one rank lives on after its report, for its peers
	// to reach their own limits while the job is still whole.
	peerTime = 2 * time.Second
)

var errUnread = errors.New("nobody read the end of the command's output")

func (r *run) finish(ctx context.Context, end ending) (*report.Report, error) {
	rep := r.newReport(r.child.cmd.Args, end.outcome)
	rep.Rank, rep.WorldSize = rank.Of(r.environ)
	// Evidence is gathered under its own deadlines, also for a job that was cancelled.
	evidence := context.WithoutCancel(ctx)
	var err error
	if end.outcome == "" {
		err = r.afterExit(ctx, evidence, rep)
		if end.waitDelayed {
			err = cmp.Or(err, exec.ErrWaitDelay)
		}
	} else {
		r.afterLimit(ctx, evidence, rep, end.limit)
	}
	if r.cfg.RerunTraced && ctx.Err() == nil && r.cancelled == 0 && hungOrFaulted(rep) {
		r.rerun(ctx, rep)
	}
	r.publish(rep, publish.Final)

	var copier []string
	if end.outcome == "" {
		copier = []string{"/bin/sh", "-c", "exec 3<&0; cat <&3 &"}
		if r.host != nil {
			copier = r.host.Copier
		}
	}
	r.relay.Close(copier)
	return rep, err
}

func (r *run) publish(rep *report.Report, stage publish.Stage) {
	if r.host != nil && r.host.Publish != nil {
		if r.unsaid += r.host.Publish(rep, stage); r.relay.Say(r.unsaid, readerPatience) {
			r.unsaid = ""
		}
	}
	if stage == publish.Final && r.cfg.OnReport != nil {
		r.cfg.OnReport(rep)
	}
}

func (r *run) afterExit(ctx, evidence context.Context, rep *report.Report) error {
	r.allowCancel()
	status := r.child.status
	rep.Outcome, rep.ExitCode = report.OutcomeExited, status.shellCode()
	if status.signal != 0 {
		rep.Outcome, rep.Signal = report.OutcomeSignaled, signalName(status.signal)
	}
	// A slow reader gets all the output, but only until the limit.
	var cancelled time.Time
	exited := time.Now()
	overdue := func() bool {
		if r.pause(0); cancelled.IsZero() && (r.cancelled != 0 || ctx.Err() != nil) {
			cancelled = time.Now()
		}
		return !cancelled.IsZero() && time.Since(cancelled) > readerPatience ||
			r.cfg.Timeout > 0 && min(time.Since(r.start)-r.cfg.Timeout, time.Since(exited)) > readerPatience ||
			r.cfg.Idle > 0 && r.relay.Stalled()-readerPatience > r.cfg.Idle
	}
	var lost error
	if r.relay.Drain(overdue) {
		lost = r.relay.Err()
	} else {
		lost = errUnread
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "output", Reason: lost.Error(), Remedy: "keep reading hangwatch's stdout and stderr"})
	}
	if r.host == nil {
		r.relay.AwaitReaders(readerPatience / 4)
	} else if lost != nil {
		defer func() { r.unsaid += "hangwatch: some output was lost: " + lost.Error() + "\n" }() // below the verdict
	}
	err := cmp.Or(r.child.reap(overdue), lost)
	r.failOnGPUFault(evidence, rep)
	if rep.ExitCode == 0 && r.cfg.OnReport == nil && (r.host == nil || !r.host.KeepsReports) {
		return err // nobody will read the report
	}
	r.addOutput(rep)
	r.addDeaths(rep)
	r.conclude(evidence, rep, r.job(nil))
	r.publish(rep, publish.Ready)
	return err
}

func signalName(signal unix.Signal) string { return cmp.Or(unix.SignalName(signal), signal.String()) }

// addOutput may be called again, when more has come.
func (r *run) addOutput(rep *report.Report) {
	summary := r.scanner.Summary()
	rep.OutputTail, rep.Progress, rep.Faults = summary.Tail, summary.Progress, summary.Faults
	rep.Progress.Watched = r.relay.Watched()
	rep.Progress.Unread = r.relay.Stalled() > shortWindow
	rep.Gaps = append(rep.Gaps, summary.Gaps...)
	if len(summary.Kernels) > 0 {
		rep.GPU = &report.GPU{Kernels: summary.Kernels}
	}
	if rep.ExitCode != 0 {
		rep.Test, _ = r.scanner.Test()
	}
	if !r.relay.Watched() {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "output", Reason: "it went straight to the terminal", Remedy: "pass --idle, or add `2>&1 | cat`"})
	}
}

func (r *run) afterLimit(ctx, evidence context.Context, rep *report.Report, l limit) {
	signal := r.cfg.Signal
	rep.ExitCode = ExitLimit
	if l.flag != "" {
		rep.Limit = &report.Limit{Flag: l.flag, Seconds: report.SecondsOf(l.length)}
	}
	if rep.Outcome == report.OutcomeInterrupted {
		signal = cmp.Or(r.cancelled, signal)
		rep.ExitCode, rep.Signal = 128+int(signal), signalName(signal)
	}
	r.addOutput(rep)
	result := r.capture(evidence, rep, capture.Options{Mode: capture.Final}, true)
	if len(rep.Processes) == 0 && !r.child.hasExited() {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "threads", Reason: "the command could not be found in /proc", Remedy: "mount /proc, and allow more open files with `ulimit -n`"})
	}
	r.addDeaths(rep)
	r.conclude(evidence, rep, r.job(result.Devices))

	// A cancelled job has seconds left, so it skips what is slow.
	if rep.Outcome != report.OutcomeInterrupted && r.cfg.hasSlowSteps() {
		r.publish(rep, publish.Draft)
		result.Release()
		r.untilCancelled(ctx, func(ctx context.Context) { r.gatherOptIns(ctx, rep) })
	}
	r.publish(rep, publish.Ready)
	if rep.Rank != nil && rep.WorldSize > 1 && r.host != nil && r.cancelled == 0 {
		r.pause(peerTime)
	}

	rep.Survivors = End(r.tree, r.last, signal, r.cfg.KillAfter, result.Release)
	// Where /proc cannot be read, End knows only the root, and cannot see it die.
	if r.ownGroup {
		_ = unix.Kill(-r.tree.Root, unix.SIGKILL)
	}
	rep.Survivors = slices.DeleteFunc(rep.Survivors, func(pid int) bool { return pid == r.tree.Root && r.child.hasExited() })
	r.allowCancel()
	ended := time.Now()
	r.relay.Drain(func() bool { return max(r.relay.Stalled(), time.Since(ended)) > readerPatience })
	if r.host == nil {
		r.relay.AwaitReaders(shortWindow)
	}
	_ = r.child.reap(func() bool { return slices.Contains(rep.Survivors, r.tree.Root) || time.Since(ended) > readerPatience })
	if r.host != nil {
		r.child.reapOrphans()
	}
}
