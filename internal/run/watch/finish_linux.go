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
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/internal/system/threads"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// peerTime is how long one rank lives on after its report, for its peers
	// to reach their own limits while the job is still whole.
	peerTime = 2 * time.Second
	// reapTime is how long Cmd.Wait may take past a limit. Its Stdin may be a reader that never returns.
	reapTime = 2 * time.Second
	// lastReadTime is how long a Go caller has to read the end of a StdoutPipe, which Cmd.Wait closes.
	lastReadTime = 500 * time.Millisecond
)

var foreignProc = report.Gap{
	Source: "threads", Reason: "/proc belongs to another PID namespace",
	Remedy: "mount this namespace's own, as `unshare --mount-proc` does",
}

var errUnread = errors.New("nobody read the end of the command's output")

func (r *run) finish(ctx context.Context, end ending) (*report.Report, error) {
	if r.finishing = true; ctx.Err() == nil {
		r.lateCancel = ctx.Done()
	}
	rep := r.newReport(r.child.cmd.Args, end.outcome)
	rep.Rank, rep.WorldSize = rank.Of(r.environ)
	// Evidence is gathered under its own deadlines, also for a job that was cancelled.
	evidence := context.WithoutCancel(ctx)
	var err error
	buried := false
	if end.outcome == "" {
		err = r.afterExit(ctx, evidence, rep)
		if end.waitDelayed {
			err = cmp.Or(err, exec.ErrWaitDelay)
		}
	} else {
		buried = r.afterLimit(ctx, evidence, rep, end.limit)
	}
	if r.cfg.RerunTraced && ctx.Err() == nil && r.cancelled == 0 && hungOrFaulted(rep) {
		r.rerun(ctx, rep)
	}
	r.publish(rep, publish.Final)
	if buried && r.host != nil {
		r.publish(rep, publish.Buried)
	}
	r.relay.Flush(r.givesUpOnReader)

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

func (r *run) afterExit(ctx, evidence context.Context, rep *report.Report) error {
	r.allowCancel()
	status := r.child.status
	rep.Outcome, rep.ExitCode = report.OutcomeExited, status.shellCode()
	if status.signal != 0 {
		rep.Outcome, rep.Signal = report.OutcomeSignaled, signalName(status.signal)
	}
	r.patientFrom = r.wouldHaveEnded()
	var lost error
	if r.relay.Drain(r.givesUpOnReader) {
		lost, r.patientFrom = r.relay.Err(), time.Now()
	} else {
		lost = errUnread
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "output", Reason: lost.Error(), Remedy: "keep reading hangwatch's stdout and stderr"})
	}
	if r.host == nil {
		r.relay.AwaitReaders(lastReadTime)
	} else if lost != nil {
		defer r.say("hangwatch: some output was lost: " + lost.Error() + "\n") // below the verdict
	}
	deadline := r.wouldHaveEnded().Add(reapTime)
	err := cmp.Or(r.child.reap(func() bool { return time.Now().After(deadline) || r.hurried() || ctx.Err() != nil }), lost)
	r.relay.Say(r.limitNotice(true))
	r.failOnGPUFault(evidence, rep)
	if !r.isRead(rep) {
		return err
	}
	r.addOutput(rep)
	survive(rep, "stacks", func() { r.addDeaths(rep) })
	r.conclude(evidence, rep, r.job(nil))
	r.publish(rep, publish.Ready)
	return err
}

// wouldHaveEnded returns when a limit would end a command that has exited, if it still waited for its reader.
func (r *run) wouldHaveEnded() time.Time {
	const never = 100 * 365 * 24 * time.Hour
	left := cmp.Or(r.cfg.Idle, never)
	if r.cfg.Timeout > 0 {
		left = min(left, max(0, r.cfg.Timeout-time.Since(r.start)))
	}
	return time.Now().Add(left)
}

func signalName(signal unix.Signal) string { return cmp.Or(unix.SignalName(signal), signal.String()) }

func (r *run) addOutput(rep *report.Report) {
	r.relay.CatchUp()
	summary := r.scanner.Summary()
	rep.OutputTail, rep.Progress, rep.Faults = summary.Tail, summary.Progress, summary.Faults
	rep.RankTracebacks = summary.RankTracebacks
	rep.Progress.Watched = r.relay.Watched()
	rep.Progress.Unread = r.relay.Stalled() > shortWindow
	rep.Gaps = append(rep.Gaps, summary.Gaps...)
	if len(summary.Kernels) > 0 {
		rep.GPU = &report.GPU{Kernels: summary.Kernels}
	}
	r.addTests(rep)
	if !r.relay.Watched() {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "output", Reason: "it went straight to the terminal", Remedy: "pass --idle, or add `2>&1 | cat`"})
	}
}

// afterLimit captures the tree, reports on it and ends it. It returns whether the tree's last words buried the report.
func (r *run) afterLimit(ctx, evidence context.Context, rep *report.Report, l limit) (buried bool) {
	signal := r.cfg.Signal
	rep.ExitCode, r.patientFrom = ExitLimit, time.Now()
	if l.flag != "" {
		rep.Limit = &report.Limit{Flag: l.flag, Seconds: report.SecondsOf(l.length)}
	}
	switch rep.Outcome {
	case report.OutcomeInterrupted:
		signal = cmp.Or(r.cancelled, signal)
		rep.ExitCode, rep.Signal = 128+int(signal), signalName(signal)
	case report.OutcomeIdle: // which has waited for the reader already
		r.patientFrom = r.patientFrom.Add(-r.relay.Stalled())
	}
	result := r.gather(evidence, rep)

	// A cancelled job has seconds left, so it skips what is slow.
	if rep.Outcome != report.OutcomeInterrupted && r.cfg.hasSlowSteps() && !r.hurried() {
		r.publish(rep, publish.Draft)
		result.Release()
		r.untilCancelled(ctx, func(ctx context.Context) { survive(rep, "diagnosis", func() { r.gatherOptIns(ctx, rep) }) })
	}
	linesSince := r.relay.CountLines()
	r.publish(rep, publish.Ready)
	hasPeers := rep.Rank != nil && rep.WorldSize > 1 && r.host != nil
	if hasPeers && r.cancelled == 0 {
		r.pause(peerTime)
	}
	r.endTree(ctx, rep, signal, result.Release)
	return r.buried(rep, linesSince())
}

// gather fills in the report on a tree that still lives.
func (r *run) gather(ctx context.Context, rep *report.Report) *capture.Result {
	if r.host != nil {
		threads.Economize()
	}
	r.addOutput(rep)
	result := &capture.Result{}
	survive(rep, "stacks", func() {
		result = r.capture(ctx, rep, capture.Options{Mode: capture.Final}, true)
		switch {
		case procfile.Foreign():
			rep.Gaps = slices.Insert(rep.Gaps, 0, foreignProc)
		case len(rep.Processes) == 0 && !r.child.hasExited():
			rep.Gaps = append(rep.Gaps, report.Gap{
				Source: "threads", Reason: "the command could not be found in /proc", Remedy: "mount /proc, and allow more open files with `ulimit -n`",
			})
		}
		r.addDeaths(rep)
	})
	r.conclude(ctx, rep, r.job(result.Devices))
	return result
}

// endTree ends the tree, and passes on the last of its output.
func (r *run) endTree(ctx context.Context, rep *report.Report, signal unix.Signal, signalled func()) {
	e := ender{tree: r.tree, known: r.last, rootGroup: r.commandGroup(), rootExited: r.child.hasExited, hurried: r.hurried}
	if rep.Outcome == report.OutcomeInterrupted {
		e.hasSignal = r.hasCancelSignal
	}
	rep.Survivors = e.end(signal, r.cfg.KillAfter, signalled)
	r.allowCancel()
	if ctx.Err() != nil {
		r.hurry()
	}
	r.relay.Drain(r.givesUpOnReader)
	if r.host == nil {
		r.relay.AwaitReaders(shortWindow)
	}
	drained := time.Now()
	_ = r.child.reap(func() bool { return slices.Contains(rep.Survivors, r.tree.Root) || time.Since(drained) > reapTime })
	if r.host != nil {
		r.child.reapOrphans()
	}
}

// hasEnded reports whether the command ended without hangwatch's doing.
func hasEnded(rep *report.Report) bool {
	return rep.Outcome == report.OutcomeExited || rep.Outcome == report.OutcomeSignaled
}
