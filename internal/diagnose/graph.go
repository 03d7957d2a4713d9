package diagnose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/gpu/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// A graph is a report's threads, with what each is doing and whom it waits for.
type graph struct {
	report    *report.Report
	processes []*process
	threads   []*thread
	byPID     map[int]*process
	byTID     map[int]*thread
}

type process struct {
	*report.Process
	parent   *process
	children []*process
	// members are its living threads, and lead the one that runs the test.
	members []*thread
	lead    *thread
	// ranked holds the members that a search for a culprit should try, best first.
	ranked  []*thread
	crossed *bool // what locksCross found
}

type thread struct {
	*report.Thread
	process *process
	state   threadState
	wait    report.Wait
	gpu     gpustack.Wait
	// alike counts the threads of its process that have its stack.
	alike int
	trail *trail
}

// A threadState is what a thread is doing.
type threadState int

const (
	asleep  threadState = iota
	idle                // a runtime's own thread, doing what it always does
	polling             // it wakes again and again, and goes back to sleep
	busy
	waitsForGPU
	wedged // in state D
	stopped
)

// busyLoad is the share of a processor from which a thread counts as computing.
const busyLoad = 0.5

func newGraph(r *report.Report) *graph {
	g := &graph{report: r, byPID: map[int]*process{}, byTID: map[int]*thread{}}
	for i := range r.Processes {
		p := &process{Process: &r.Processes[i]}
		// Parents come first, so that no stored report can make a cycle of them.
		if p.parent = g.byPID[p.PPID]; p.parent != nil {
			p.parent.children = append(p.parent.children, p)
		}
		g.processes, g.byPID[p.PID] = append(g.processes, p), p
		g.addThreads(p)
	}
	return g
}

func (g *graph) addThreads(p *process) {
	type stack struct {
		first  *report.Frame
		length int
	}
	type traits struct {
		idle, waits bool
		gpu         gpustack.Wait
	}
	known := map[stack]traits{} // equal stacks share their frames, and are judged once
	isGo := slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Goroutine != 0 })
	threads := make([]thread, len(p.Threads))
	for i := range p.Threads {
		t := &threads[i]
		*t = thread{Thread: &p.Threads[i], process: p, wait: waitOf(&p.Threads[i])}
		g.threads = append(g.threads, t)
		if p.Death != nil || t.State == "Z" || t.State == "X" {
			continue
		}
		key := stack{length: len(t.Frames)}
		if key.length > 0 {
			key.first = &t.Frames[0]
		}
		is, judged := known[key]
		if !judged || key.first == nil {
			is.idle = gpustack.Idle(*t.Thread) || isGo && servesGo(t)
			is.gpu, is.waits = gpustack.Waiting(*t.Thread)
			known[key] = is
		}
		t.gpu, t.state = is.gpu, stateOf(t, is.idle, is.waits)
		if p.members = append(p.members, t); t.TID != 0 {
			g.byTID[t.TID] = t
		}
	}
	alike := map[int]int{}
	for _, t := range p.members {
		alike[t.Group]++
	}
	for _, t := range p.members {
		t.alike = alike[t.Group]
	}
	if len(p.members) > 0 {
		p.lead = leadOf(p)
	}
}

func stateOf(t *thread, isIdle, waitsGPU bool) threadState {
	a := t.Activity
	switch {
	case t.State == "T" || t.State == "t":
		return stopped
	case t.State == "D" && (a.Still > 0 || a.Wakeups == 0):
		return wedged
	case isIdle && t.wait.Holder == 0:
		return idle
	case waitsGPU:
		return waitsForGPU
	case t.wait.Kind == report.WaitGIL:
		return asleep // it wakes every few milliseconds, but only to ask again
	case a.Load >= busyLoad && (t.State == "R" || a.Wakeups > 2), t.State == "R" && (a.Window == 0 || a.Wakeups == 0):
		return busy
	case t.State == "R", a.Still == 0 && a.Wakeups > 2, t.wait.Timed && a.Wakeups > 0 && t.wait.Length <= a.Window:
		return polling
	}
	return asleep
}

// servesGo reports whether a thread of a Go program runs only the runtime, or only the watchdog.
func servesGo(t *thread) bool {
	watches := t.calls("hangwatch/internal/run/watch.", "hangwatch/internal/capture.", "hangwatch/internal/capture/shim.", "hangwatch/internal/run/relay.")
	inRuntime := t.Goroutine == 0 || t.calls("os/signal.loop", "runtime.gcBgMarkWorker", "runtime.ensureSigM")
	return len(t.wait.Processes) == 0 && (watches && t.Goroutine != 1 ||
		inRuntime && !t.hasUser() && slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Language == "go" }))
}

// waitOf falls back on the stack where the system call could not be read.
func waitOf(t *report.Thread) report.Wait {
	if t.Wait != nil && takesPythonLock(t) {
		return report.Wait{Kind: report.WaitLock, Object: "a Python lock", Timed: t.Wait.Timed}
	}
	if t.Wait != nil {
		return *t.Wait
	}
	inner := thread{Thread: &report.Thread{Frames: t.Frames[:min(len(t.Frames), 4)]}}
	switch {
	case t.State != "S":
	case inner.calls("pthread_mutex_lock", "pthread_rwlock_"):
		return report.Wait{Kind: report.WaitLock, Object: "a lock"}
	case inner.calls("pthread_join", "pthread_clockjoin", "thread::join"):
		return report.Wait{Kind: report.WaitJoin}
	case inner.calls("pthread_cond_", "sem_wait"):
		return report.Wait{Kind: report.WaitEvent, Object: "an event"}
	case inner.calls("waitpid", "wait4"), t.Wchan == "do_wait":
		return report.Wait{Kind: report.WaitChild}
	case inner.calls("pause"):
		return report.Wait{Kind: report.WaitSignal}
	case inner.calls("nanosleep"):
		return report.Wait{Kind: report.WaitSleep, Timed: true}
	}
	return report.Wait{}
}

// takesPythonLock tells Lock.acquire from the conditions, events and queues
// that are built on it: those are called through the threading module.
func takesPythonLock(t *report.Thread) bool {
	i := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.Language == "python" })
	if i < 0 || t.Wait.Kind != report.WaitEvent || t.Wait.Shared {
		return false
	}
	caller := t.Frames[i]
	return (caller.User || strings.Contains(caller.File, "/logging/") || strings.Contains(caller.File, "importlib")) &&
		!slices.ContainsFunc(t.Frames[:i], func(f report.Frame) bool { return f.Module != caller.Module && !strings.Contains(f.Module, "/libc") })
}

// leadOf picks the thread from which to trace a process: that of the running test, else the main one.
func leadOf(p *process) *thread {
	lead, best := p.members[0], 0
	for _, t := range p.members {
		score := 0
		switch {
		case t.RunsTest:
			score = 6
		case t.state == stopped && strings.HasSuffix(t.Syscall, "kill"): // it has stopped itself
			score = 5
		case t.Goroutine != 0 && t.calls("testing.tRunner") && t.hasUser() && !t.calls("testing.(*T).Run", "testing.(*T).Parallel"):
			score = 4
		case t.Goroutine == 1:
			score = 3
		case t.TID == p.PID:
			score = 2
		case t.state != idle:
			score = 1
		}
		if score > best {
			lead, best = t, score
		}
	}
	return lead
}

// calls reports whether a function of the stack holds any of the words.
func (t *thread) calls(words ...string) bool {
	return slices.ContainsFunc(t.Frames, func(f report.Frame) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(f.Function, word) })
	})
}

func (t *thread) userIndex() int {
	return slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.User })
}

func (t *thread) hasUser() bool { return t.userIndex() >= 0 }

// library returns the calls inside the user's innermost one.
func (t *thread) library() []report.Frame {
	if i := t.userIndex(); i >= 0 {
		return t.Frames[:i]
	}
	return t.Frames
}

// place names the function that the thread is in, the user's own if it has one.
func (t *thread) place() string {
	i := t.userIndex()
	if i < 0 {
		i = slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.Function != "" && f.Function[0] != '_' })
	}
	if i < 0 {
		return ""
	}
	f := t.Frames[i]
	if f.User && f.Line != 0 {
		return fmt.Sprintf("%s (%s:%d)", f.ShortName(), path.Base(f.File), f.Line)
	}
	return f.ShortName()
}

// in is " in " and the thread's place, or "" if that is not known.
func (t *thread) in() string {
	if place := t.place(); place != "" {
		return " in " + place
	}
	return ""
}

func (t *thread) label() string { return t.Label(t.process.Process) }

func (p *process) label() string {
	name := "?"
	if len(p.Argv) > 0 {
		name = path.Base(p.Argv[0])
	}
	if p.Rank != nil {
		return fmt.Sprintf("%s (rank %d, pid %d)", name, *p.Rank, p.PID)
	}
	return fmt.Sprintf("%s (pid %d)", name, p.PID)
}
