package watch

import (
	"cmp"
	"context"
	"slices"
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

// A crashed is a process that the shim caught dying.
type crashed struct {
	evidence *capture.Crashed
	at       time.Duration
}

// captureCrash takes the stacks of a process that waits in the shim to die.
func (r *run) captureCrash(ctx context.Context, crash shim.Crash) {
	const kept = 4
	tree, forked := r.tree, false
	sample, ok := stall.Within(pollTime, func() *procpoll.Sample {
		sample := procpoll.Tree{Root: crash.PID}.TakeRoot()
		if len(sample.Processes) == 0 || !isInTree(tree, sample.Processes[0]) {
			return nil
		}
		forked = isForkOfParent(sample.Processes[0])
		return sample
	})
	if !ok || sample == nil {
		r.shim.Release(crash.PID, crash.InnerTID)
		return
	}
	r.lookAtGPUs(sample)
	at := time.Since(r.start)
	evidence := capture.TakeCrash(ctx, r.modules, sample, capture.Options{
		Mode: capture.Final, Route: r.cfg.Capture, Mine: r.cfg.Mine, Locals: r.cfg.Locals, Shim: r.shim, Crash: &crash,
		Outputs: r.outputs.of(cmp.Or(r.last, sample)),
	})
	if evidence == nil {
		return
	}
	if isDeathTest := forked && evidence.InGoogleTest(); !isDeathTest {
		r.crashes = append(r.crashes[max(0, len(r.crashes)+1-kept):], crashed{evidence, at})
	}
}

// isInTree follows p's parents, and lists the tree only if they do not lead to its root. Anyone can write to the shim's socket.
func isInTree(tree procpoll.Tree, p procpoll.Process) bool {
	const generations = 64
	for pid, parent, n := p.PID, p.PPID, 0; parent > 0 && n < generations; n++ {
		if pid == tree.Root || parent == tree.Root {
			return true
		}
		stat, _ := procfile.ReadStat(parent)
		pid, parent = parent, stat.PPID
	}
	return slices.ContainsFunc(tree.List(nil).Processes, func(member procpoll.Process) bool { return member.PID == p.PID })
}

func isForkOfParent(p procpoll.Process) bool {
	parent, _ := procfile.ReadStat(p.PPID)
	return parent.Name == p.Name
}

// describeCrashes names the kept crashes, the latest first in case time runs out, and returns the gaps of that one.
func (r *run) describeCrashes() (processes []report.Process, gaps []report.Gap) {
	const namingTime = 4 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), namingTime)
	defer cancel()
	processes = make([]report.Process, len(r.crashes))
	for i, c := range slices.Backward(r.crashes) {
		p, missed := c.evidence.Describe(ctx)
		p.Death.At = report.SecondsOf(c.at)
		if processes[i] = p; i == len(r.crashes)-1 {
			gaps = missed
		}
	}
	r.crashes = nil
	return processes, gaps
}

// addDeaths adds the processes that crashed, and the command if it has died. Later crashes are not kept.
func (r *run) addDeaths(rep *report.Report) {
	r.shim.StopHoldingCrashes()
	crashes, crashGaps := r.describeCrashes()
	for _, crash := range crashes {
		if i := slices.IndexFunc(rep.Processes, func(p report.Process) bool { return p.PID == crash.PID }); i >= 0 {
			crash.Death.Unreaped, rep.Processes[i] = true, crash
		} else {
			rep.Processes = append(rep.Processes, crash)
		}
	}
	isRoot := func(p report.Process) bool { return p.PID == r.tree.Root }
	if hasEnded(rep) {
		if !slices.ContainsFunc(rep.Processes, isRoot) {
			death := &report.Death{Signal: rep.Signal, ExitCode: r.child.status.code, At: rep.Elapsed}
			if rep.ExitCode == 128+int(unix.SIGKILL) && r.countOOMKills() > r.oomKills {
				death.Cause = diagnose.CgroupOOM
			}
			root := report.Process{PID: r.tree.Root, PPID: unix.Getpid(), Argv: rep.Command, Rank: rep.Rank, Death: death}
			rep.Processes = slices.Insert(rep.Processes, 0, root)
			if diagnose.IsCrash(rep.Signal) {
				rep.Gaps = append(rep.Gaps, report.Gap{
					Source: "stacks", Reason: "the shim did not report the crash, or not in time",
					Remedy: "link the program dynamically, keep LD_PRELOAD in its environment and drop --no-shim, or read its core dump",
				})
			}
		}
		rep.Gaps = append(rep.Gaps, crashGaps...)
	}
}
