package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// CgroupOOM is the Cause of a death during which the cgroup's count of OOM kills rose.
const CgroupOOM = "its cgroup's OOM killer fired"

// killedStatus is that of a command, or of the last one in a shell, that SIGKILL ended.
const killedStatus = 128 + 9

// crashStatus maps the signals of a crash to the status with which a shell passes each on.
func crashStatus(signal string) int {
	switch signal {
	case "SIGILL":
		return 128 + 4
	case "SIGABRT":
		return 128 + 6
	case "SIGBUS":
		return 128 + 7
	case "SIGFPE":
		return 128 + 8
	case "SIGSEGV":
		return 128 + 11
	}
	return 0
}

// IsCrash reports whether a death by the named signal is a crash.
func IsCrash(signal string) bool { return crashStatus(signal) != 0 }

// failure explains a command that ended by itself, but not with status 0.
func (g *graph) failure() finding {
	r := g.report
	f := newFinding(report.Unknown, report.Likely, fmt.Sprintf("the command exited with status %d", r.ExitCode), "")
	if r.Signal != "" {
		f.Summary = "the command was killed by " + r.Signal
	}
	var fatal *process
	for _, p := range g.processes {
		if p.Death == nil || !IsCrash(p.Death.Signal) {
			continue
		}
		passedOn := crashStatus(p.Death.Signal) == r.ExitCode && r.Signal == ""
		rootCrashed := fatal != nil && fatal.PID == r.PID
		explainsStatus := passedOn && !rootCrashed
		if p.PID == r.PID || explainsStatus {
			fatal = p
		}
	}
	if fatal != nil {
		if f = g.crash(fatal); fatal.PID != r.PID {
			f.Certainty = report.Likely
		}
	}
	if byRank, ok := g.failedRank(); ok && fatal == nil {
		f = byRank
	} else {
		g.noteDeaths(&f, fatal)
	}
	if oom, ok := g.outOfMemory(); ok && fatal == nil {
		return oom
	}
	f = g.weighFaults(f)
	g.weighMachine(&f)
	return f
}

func (g *graph) crash(p *process) finding {
	f := newFinding(report.Crash, report.Proven, p.label()+" "+deathText(p.Death), "")
	for _, t := range g.threads {
		if t.process == p && t.TID == p.Death.TID && t.TID != 0 {
			f.culprits, f.Summary = []*thread{t}, t.label()+" "+deathText(p.Death)+t.in()
		}
	}
	return f
}

func deathText(d *report.Death) string {
	switch {
	case d.Signal == "":
		return fmt.Sprintf("exited with status %d", d.ExitCode)
	case d.Cause != "":
		return fmt.Sprintf("died of %s (%s)", d.Signal, d.Cause)
	}
	return "died of " + d.Signal
}

// weighDeaths blames a child that crashed unnoticed by the process that now waits.
func (g *graph) weighDeaths(f finding) finding {
	if oom, ok := g.outOfMemory(); ok && f.Kind != report.Slow && f.Certainty != report.Proven {
		oom.Certainty, oom.culprits = report.Likely, f.culprits
		oom.note("the rest then hung: " + f.Summary)
		return oom
	}
	if f.Kind == report.Crash {
		return f
	}
	waits := len(f.culprits) == 1 && f.culprits[0].state <= polling && f.Kind != report.Slow
	for _, p := range g.processes {
		d := p.Death
		if !waits || d == nil || !IsCrash(d.Signal) || d.TID == 0 {
			continue
		}
		if f.culprits[0].waitsInVainFor(p) {
			crash := g.crash(p)
			crash.Certainty = report.Likely
			crash.note(fmt.Sprintf("that was %v before the capture, and the rest still waits: %s", g.report.Elapsed-d.At, f.Summary))
			g.noteDeaths(&crash, p)
			return crash
		}
	}
	g.noteDeaths(&f, nil)
	return f
}

// waitsInVainFor reports whether the end of a trail may be waiting for the work of a process that has died.
func (t *thread) waitsInVainFor(dead *process) bool {
	if dead.PPID == t.process.PID {
		// A child that was collected may have crashed on purpose, as in a death test. But a pool collects its workers by itself.
		return dead.Death.Unreaped || t.stack.awaitsWorkers || t.wait.Shared
	}
	replacesIt := dead.PPID == t.process.PPID && slices.Equal(dead.Argv, t.process.Argv)
	return replacesIt && t.state == asleep && !t.stack.ownCode
}

// noteDeaths mentions the latest processes, other than except, that died badly.
func (g *graph) noteDeaths(f *finding, except *process) {
	const most = 2
	noted := 0
	for _, p := range slices.Backward(g.processes) {
		d := p.Death
		if p == except || d == nil || noted == most {
			continue
		}
		if p.PID == g.report.PID && !d.Unreaped {
			continue
		}
		// An orderly end is of interest only to a parent that is now waiting for something.
		parentWaits := f.Kind != report.Slow && len(f.culprits) > 0 && f.culprits[0].process.PID == p.PPID
		if d.Signal == "" && d.ExitCode == 0 && !parentWaits {
			continue
		}
		noted++
		text := "earlier, " + g.crash(p).Summary
		if d.Unreaped {
			text += "; its parent has not collected it"
		}
		f.note(text)
	}
}

func (g *graph) outOfMemory() (finding, bool) {
	const advice = "use less memory, run fewer jobs at once, or raise the container's limit"
	r := g.report
	for _, record := range r.KernelLog.Records {
		if record.Class != "oom" || record.BeforeStart || record.Job == "other" || !strings.Contains(record.Message, "Killed process") {
			continue
		}
		f := newFinding(report.OOM, report.Likely, fmt.Sprintf("the kernel ran out of memory and killed %s (pid %d)", cmp.Or(record.Process, "a process"), record.PID), advice)
		if record.Job == "ours" && r.ExitCode == killedStatus {
			f.Certainty = report.Proven
		}
		if f.Blame = report.BlameUnknown; record.Job == "ours" || r.ExitCode == killedStatus {
			return f, true
		}
	}
	if root := g.byPID[r.PID]; root != nil && root.Death != nil && root.Death.Cause == CgroupOOM {
		f := newFinding(report.OOM, report.Likely, "the command was killed, and "+CgroupOOM+" during the run", advice)
		f.Blame = report.BlameUnknown
		return f, true
	}
	return finding{}, false
}
