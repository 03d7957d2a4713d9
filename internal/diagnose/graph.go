package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// A graph is a report's threads, with what each is doing and whom it waits for.
type graph struct {
	report    *report.Report
	processes []*process
	threads   []*thread
	byPID     map[int]*process
	byTID     map[int]*thread

	// These are worked out when first needed.
	releasers map[releaserList][]edge
	stuckEnds []*thread
	searched  bool // stuckEnds is complete
}

type process struct {
	*report.Process
	parent   *process
	children []*process
	// members are its living threads, and lead the one that runs the test.
	members     []*thread
	lead        *thread
	byGoroutine map[int]*thread
	byTask      map[int]*thread
	// hasTask says that one of its members is inside a task.
	hasTask bool
	// sets holds the threads that each rule of inference has found.
	sets map[setKey][]*thread
}

type thread struct {
	*report.Thread
	process *process
	stack   *stackFacts
	state   threadState
	wait    report.Wait
	gpu     gpustack.Wait
	posture posture
	// alike counts the threads of its process that have its stack.
	alike int
	// inTask says that it is a pool's worker, and away from the pool's idle place.
	inTask bool
	trail  *trail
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

func newGraph(r *report.Report) *graph {
	g := &graph{report: r, byPID: map[int]*process{}, byTID: map[int]*thread{}, releasers: map[releaserList][]edge{}}
	for i := range r.Processes {
		p := &process{Process: &r.Processes[i], byGoroutine: map[int]*thread{}, byTask: map[int]*thread{}, sets: map[setKey][]*thread{}}
		// Parents come first, so that no stored report can make a cycle of them.
		if p.parent = g.byPID[p.PPID]; p.parent != nil {
			p.parent.children = append(p.parent.children, p)
		}
		g.processes, g.byPID[p.PID] = append(g.processes, p), p
		g.addThreads(p)
		p.compareMembers()
	}
	return g
}

func (g *graph) addThreads(p *process) {
	type stackKey struct {
		first  *report.Frame
		length int
		// What the kernel says of a thread decides too whether it waits for a GPU.
		state, wchan string
		isStill      bool
	}
	type judgement struct {
		stack          *stackFacts
		idle, waitsGPU bool
		gpu            gpustack.Wait
	}
	known := map[stackKey]judgement{} // equal stacks share their frames, and are judged once
	isGo := slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Goroutine != 0 })
	threads := make([]thread, len(p.Threads))
	for i := range p.Threads {
		t := &threads[i]
		*t = thread{Thread: &p.Threads[i], process: p}
		g.threads = append(g.threads, t)
		key := stackKey{length: len(t.Frames), state: t.State, wchan: t.Wchan, isStill: t.Activity.Still > 0}
		if key.length > 0 {
			key.first = &t.Frames[0]
		}
		is, judged := known[key]
		if !judged {
			is.stack = readStack(t)
		}
		t.stack, t.wait = is.stack, classify(t, is.stack)
		if p.Death != nil || t.State == "Z" || t.State == "X" {
			continue
		}
		if !judged || key.first == nil {
			servesRuntime := isGo && servesGo(t)
			is.idle = servesRuntime || is.stack.openMP.ForWork || gpustack.Idle(*t.Thread)
			is.gpu, is.waitsGPU = gpustack.Waiting(*t.Thread)
			known[key] = is
		}
		t.gpu, t.state = is.gpu, stateOf(t, is.idle, is.waitsGPU)
		p.members = append(p.members, t)
		index(g.byTID, t.TID, t)
		index(p.byGoroutine, t.Goroutine, t)
		index(p.byTask, t.Task, t)
	}
}

func index(threads map[int]*thread, id int, t *thread) {
	if id != 0 {
		threads[id] = t
	}
}

// compareMembers sets what follows from a thread's place among the others.
func (p *process) compareMembers() {
	p.forgetFrameworkLoops()
	alike := map[int]int{}
	for _, t := range p.members {
		alike[t.Group]++
	}
	for _, t := range p.members {
		t.alike, t.posture = alike[t.Group], postureOf(t)
	}
	p.markTasks()
	for _, t := range p.members {
		if p.lead == nil || cmp.Or(cmp.Compare(leadRank(p.lead), leadRank(t)), compareThreads(t, p.lead)) < 0 {
			p.lead = t
		}
	}
}

// leadRank is highest for the thread from which to trace a process: that of the running test, else the main one.
func leadRank(t *thread) int {
	switch {
	case t.RunsTest:
		return 6
	case t.state == stopped && strings.HasSuffix(t.Syscall, "kill"): // it has stopped itself
		return 5
	case t.runsGoTest() && t.hasUser() && !t.awaitsSubtests():
		return 4
	case t.Goroutine == 1:
		return 3
	case t.TID == t.process.PID:
		return 2
	case t.state != idle:
		return 1
	}
	return 0
}

// runsGoTest reports whether t is a Go test that has had its turn.
func (t *thread) runsGoTest() bool {
	return t.Goroutine != 0 && t.calls("testing.tRunner") && !t.calls("testing.(*T).Parallel")
}

// compareThreads puts first the thread that is more worth a look. The order of the report has no part in it.
func compareThreads(a, b *thread) int {
	return cmp.Or(
		cmp.Compare(b.posture, a.posture), compareBool(b.stack.ownCode, a.stack.ownCode),
		cmp.Compare(a.Goroutine, b.Goroutine), cmp.Compare(a.Task, b.Task), cmp.Compare(a.TID, b.TID))
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func (p *process) mainHasEnded() bool {
	return slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.TID == p.PID && t.State == "Z" })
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
