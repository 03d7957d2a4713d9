package capture

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/lang/goroutine"
	"github.com/hangwatch/hangwatch/internal/lang/usercode"
	"github.com/hangwatch/hangwatch/internal/system/clock"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// A target is one process under capture. One goroutine at a time works on it.
type target struct {
	opts    *Options
	sample  *procpoll.Sample
	polled  *procpoll.Process
	living  int    // the id of a living thread
	dir     string // that thread's in /proc; empty if there is none
	process report.Process
	threads []thread

	stuck           bool
	modules         *module.Set
	memory          *memoryFile
	unreadable      error // why its memory cannot be read
	space           *module.Space
	outer           map[int]int // our thread ids by its own; nil when they are the same
	python          *cpython.Interpreter
	pythonWaits     *cpython.Waits
	goroutines      []goroutine.G
	owners          *usercode.Judge // made on first use
	worldSize       int
	usesGPU         bool
	gpuCode         []module.Mapping
	mpiCode         []module.Mapping
	gpuLoops        int // how many threads gpuQuery has tried
	maySignalItself bool
	gaps            []report.Gap

	ptraceErr error
	parked    []int
}

type thread struct {
	*report.Thread
	polled procpoll.Thread
	inner  int // its id as its process sees it
	// looks holds one stack, or several for a thread that kept running.
	looks []look
	// running says that /proc could not give its stack for that reason.
	running bool
	refusal error // why it has no stack
}

// A look is a thread's stack at one moment.
type look struct {
	by     string
	regs   unwind.Regs
	frames []unwind.Frame
	err    error
	python *cpython.Thread
	// callers is set for a stack inside a GPU runtime.
	callers []unwind.Caller
}

func (l look) exact() bool {
	return l.err == nil && !slices.ContainsFunc(l.frames, func(f unwind.Frame) bool { return f.Guessed })
}

func newTargets(sample *procpoll.Sample, opts *Options) (targets []*target, dirs map[int]string) {
	// Past this many, a process's memory is opened for each read, to get by with few descriptors.
	const keptOpen = 8
	dirs = map[int]string{}
	for i := range sample.Processes {
		t := newTarget(sample, &sample.Processes[i], opts)
		if t.dir != "" {
			dirs[t.polled.PID] = t.dir
			t.memory = &memoryFile{path: t.dir + "/mem", keep: len(dirs) <= keptOpen}
		}
		if t.dir != "" || t.polled.Zombie {
			targets = append(targets, t)
		}
	}
	return targets, dirs
}

func newTarget(sample *procpoll.Sample, p *procpoll.Process, opts *Options) *target {
	t := &target{opts: opts, sample: sample, polled: p}
	t.process = report.Process{PID: p.PID, PPID: p.PPID, Argv: []string{p.Name}, Age: report.SecondsOf(clock.SinceBoot() - p.Started)}
	if status := unix.WaitStatus(p.WaitStatus); p.Zombie && status.Signaled() {
		t.process.Death = &report.Death{Signal: unix.SignalName(status.Signal()), Unreaped: true}
	} else if p.Zombie {
		t.process.Death = &report.Death{ExitCode: status.ExitStatus(), Unreaped: true}
	}
	earlier := earlierThreads(opts.Earlier, p)
	t.process.Threads, t.threads = make([]report.Thread, len(p.Threads)), make([]thread, len(p.Threads))
	for i, polled := range p.Threads {
		// Once the leader has exited, its folder no longer leads to the process's memory.
		preferred := t.dir == "" || polled.TID == p.PID
		if preferred && polled.State != 'Z' {
			t.living, t.dir = polled.TID, procfile.Dir(polled.TID)
		}
		t.process.Threads[i] = report.Thread{
			TID: polled.TID, Name: polled.Name, State: string(rune(polled.State)), Wchan: polled.Wchan,
			Syscall: polled.Syscall.Name, KernelStack: polled.KernelStack, CPU: report.SecondsOf(polled.CPU),
			Activity: activity(polled, sample.Time, earlier),
		}
		t.threads[i] = thread{Thread: &t.process.Threads[i], polled: polled, inner: polled.TID}
	}
	return t
}

// standIn touches only what never changes, as t's goroutine may wake at any time.
func (t *target) standIn() *target {
	fresh := newTarget(t.sample, t.polled, t.opts)
	fresh.stuck = true
	return fresh
}

// guarded keeps a fault of ours on one process from costing the whole report.
func (t *target) guarded(step func()) {
	if t.space != nil {
		defer t.space.Hold()()
	}
	if err := memory.Guard(step); err != nil {
		t.gap("stacks", fmt.Sprintf("pid %d could not be read in full: %v", t.polled.PID, err), "report this to hangwatch's maintainers")
	}
}

func (t *target) gap(source, reason, remedy string) {
	t.gaps = append(t.gaps, report.Gap{Source: source, Reason: reason, Remedy: remedy})
}

func (t *target) isSelf() bool { return t.polled.PID == os.Getpid() }

func (t *target) taskDir(th *thread) string { return procfile.TaskDir(t.polled.PID, th.TID) }
