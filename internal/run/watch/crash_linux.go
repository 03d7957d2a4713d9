package watch

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// captureCrash takes the stacks of a process that waits in the shim to die.
func (r *run) captureCrash(ctx context.Context, crash shim.Crash) {
	const kept = 4
	again := slices.ContainsFunc(r.crashes, func(p report.Process) bool { return p.PID == crash.PID })
	tree := r.tree
	sample, ok := stall.Within(pollTime, func() *procpoll.Sample { return tree.Take(nil) })
	if ok {
		sample.Processes = slices.DeleteFunc(sample.Processes, func(p procpoll.Process) bool { return p.PID != crash.PID })
	}
	if !ok || len(sample.Processes) == 0 || again {
		r.shim.Release(crash.PID, crash.InnerTID)
		return
	}
	r.lookAtGPUs(sample)
	forked := isForkOfParent(sample.Processes[0])
	at := report.SecondsOf(time.Since(r.start))
	result := capture.Take(ctx, r.modules, sample, capture.Options{Mode: capture.Final, Route: r.cfg.Capture, Mine: r.cfg.Mine, Locals: r.cfg.Locals, Shim: r.shim, Crash: &crash})
	if p := result.Processes; len(p) == 1 && p[0].Death != nil && (!forked || !runsGoogleTest(p[0])) {
		p[0].Death.At = at
		r.crashes = append(r.crashes[max(0, len(r.crashes)+1-kept):], p[0])
		r.crashGaps = result.Gaps
	}
}

func isForkOfParent(p procpoll.Process) bool {
	parent, _ := procfile.ReadStat(p.PPID)
	return parent.Name == p.Name
}

// runsGoogleTest marks a fork as a death test's child, which is meant to crash.
func runsGoogleTest(p report.Process) bool {
	return slices.ContainsFunc(p.Threads, func(t report.Thread) bool {
		return slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return strings.HasSuffix(f.Function, "_Test::TestBody") })
	})
}

// addDeaths adds the processes that crashed, and the command if it has died.
func (r *run) addDeaths(rep *report.Report) {
	for _, crash := range r.crashes {
		if i := slices.IndexFunc(rep.Processes, func(p report.Process) bool { return p.PID == crash.PID }); i >= 0 {
			crash.Death.Unreaped, rep.Processes[i] = true, crash
		} else {
			rep.Processes = append(rep.Processes, crash)
		}
	}
	isRoot := func(p report.Process) bool { return p.PID == r.tree.Root }
	if rep.Outcome == report.OutcomeExited || rep.Outcome == report.OutcomeSignaled {
		if !slices.ContainsFunc(rep.Processes, isRoot) {
			death := &report.Death{Signal: rep.Signal, ExitCode: r.child.status.code, At: rep.Elapsed}
			if rep.ExitCode == 128+int(unix.SIGKILL) && r.countOOMKills() > r.oomKills {
				death.Cause = diagnose.CgroupOOM
			}
			rep.Processes = slices.Insert(rep.Processes, 0, report.Process{PID: r.tree.Root, PPID: unix.Getpid(), Argv: rep.Command, Rank: rep.Rank, Death: death})
			if diagnose.IsCrash(rep.Signal) {
				rep.Gaps = append(rep.Gaps, report.Gap{
					Source: "stacks", Reason: "the shim did not report the crash, or not in time",
					Remedy: "link the program dynamically, keep LD_PRELOAD in its environment and drop --no-shim, or read its core dump",
				})
			}
		}
		rep.Gaps = append(rep.Gaps, r.crashGaps...)
	}
}
