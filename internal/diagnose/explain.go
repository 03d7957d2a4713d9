package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// explain blames the end of the trail from start, which may be nil.
func (g *graph) explain(start *thread) finding {
	if start == nil {
		summary := "no living process was found: the command ended as the limit passed, or /proc cannot be read"
		if g.report.Outcome == report.OutcomeInterrupted {
			summary = "the signal reached the command before its stacks could be taken"
		}
		return newFinding(report.Unknown, report.Likely, summary, "")
	}
	path, loop := g.follow(start)
	edges := make([]edge, len(path))
	for i, t := range path {
		edges[i] = t.trail.edge
	}
	// A lock's holder is the end of its chain, whatever else goes on.
	last := len(path) - 1
	holdsLock := last > 0 && path[last-1].traits().exclusive && edges[last-1].read()
	if loop < 0 && !holdsLock {
		if other := g.stuckBeside(path[last]); other != nil {
			edges[last] = edge{to: other, evidence: report.EvidenceStuck}
			rest, restLoop := g.follow(other)
			if restLoop >= 0 {
				loop = len(path) + restLoop
			}
			for _, t := range rest {
				path, edges = append(path, t), append(edges, t.trail.edge)
			}
		}
	}
	if loop >= 0 {
		f := deadlock(path[loop:], edges[loop:], report.Likely)
		f.trail = path
		f.note(doubt(path[loop:]))
		return f
	}
	if i := readerOfIdleServer(path); i >= 0 {
		return g.explainReader(path[:i+1], edges[:i+1], path[len(path)-1])
	}
	return g.explainEnd(path, edges)
}

// explainEnd blames the last thread of a path, to which the edges lead.
func (g *graph) explainEnd(path []*thread, edges []edge) finding {
	last := len(path) - 1
	end := path[last]
	f := g.describe(end)
	// A wait for a whole process leads to its lead, which is any thread once the main one has ended.
	awaitsProcess := last == 0 || slices.Contains(path[last-1].wait.Processes, end.process.PID)
	outlivesMain := awaitsProcess && end == end.process.lead && end.process.mainHasEnded()
	undecided := outlivesMain && !end.standsOut()
	if undecided {
		f = describeSurvivors(end.process)
	}
	f.trail = path
	var chain []report.Link
	for i, t := range path[:last] {
		chain = append(chain, placedLink(t, edges[i]))
	}
	f.Chain = append(chain, f.Chain...)
	if undecided {
		if last > 0 {
			f.Chain[last-1] = linkToProcess(path[last-1], edges[last-1])
		}
		g.noteBlockedSignals(&f)
		return f
	}
	if f.Kind == report.Blocked && last > 0 {
		f.Advice = cmp.Or(holderAdvice(path[last-1], edges[last-1]), f.Advice)
	}
	if outlivesMain {
		f.note(fmt.Sprintf("its main thread has ended, so the process lasts for as long as any other: %s left", counted(len(end.process.members), "is", "are")))
	}
	if last == 0 || !path[last-1].traits().exclusive || end.traits().inMemory {
		g.noteCandidates(&f, end)
	}
	g.noteAcceptor(&f)
	g.noteBlockedSignals(&f)
	return f
}

// holderAdvice is for a sleeper whose fault is what it keeps from the waiter, more than its own wait.
func holderAdvice(waiter *thread, e edge) string {
	holder, kind := e.to, waiter.wait.Kind
	parent := holder.process.parent
	isChild, isSibling := parent == waiter.process, parent != nil && parent == waiter.process.parent
	switch {
	case kind == report.WaitOnce:
		return "it blocks inside the initializer, which everything else waits for"
	case waiter.traits().exclusive && e.read():
		return "it blocks while it holds " + cmp.Or(waiter.wait.Object, waiter.traits().noun) + ": release that first, or bound its wait"
	case kind == report.WaitPipeRead && !isChild && !isSibling:
		return "a pipe ends only when every copy of its write end is closed: close it in processes that outlive the writer"
	case kind == report.WaitJoin && e.evidence == report.EvidenceRecorded && holder.posture == resting:
		return stopAdvice
	case waiter.wait.Unread > 0:
		return "nobody reads the request: find why the other end has stopped serving that socket"
	}
	return ""
}

// doubt says why a cycle is not proven.
func doubt(cycle []*thread) string {
	switch {
	case slices.ContainsFunc(cycle, func(t *thread) bool { return !t.trail.read() && t.traits().exclusive }):
		return "not proven: the lock does not say who holds it"
	case slices.ContainsFunc(cycle, func(t *thread) bool { return !t.trail.read() }):
		return "not proven: one of the links is inferred"
	case slices.ContainsFunc(cycle, func(t *thread) bool { return t.process.TimerPending }):
		return "not proven: an alarm is pending"
	case slices.ContainsFunc(cycle, func(t *thread) bool { return t.wait.Timed && t.wait.Kind != report.WaitGIL }):
		return "not proven: one of the waits has a time-out"
	case slices.ContainsFunc(cycle, func(t *thread) bool { return t.wait.Kind == report.WaitSocket }):
		return "not proven: a socket may have a time-out"
	}
	return "not proven: another thread or a signal could still end one of the waits"
}

// describe says what the thread at the end of a trail is doing.
func (g *graph) describe(t *thread) finding {
	who := t.label()
	switch t.state {
	case stopped:
		f := newFinding(report.Stopped, report.Proven, who+" is stopped"+t.in(), "find who sent SIGSTOP; a background job also stops when it touches the terminal", t)
		if t.State == "t" {
			f.Summary, f.Advice = who+" is held by a debugger"+t.in(), "find the tracer under TracerPid in /proc/PID/status"
		}
		return f
	case wedged:
		return describeWedged(t)
	case waitsForGPU:
		return g.describeGPUWait(t)
	case busy:
		f := newFinding(report.Spin, report.Likely, who+" keeps a processor busy"+t.in()+", with no sign of progress",
			"find what should end this loop; if it is a long silent computation, raise the limit", t)
		if t.wait.Kind == report.WaitLock {
			f.Summary, f.Advice = who+" spins while it "+waitText(t, nil)+t.in(), ownerlessAdvice
		}
		if t.Activity.Window == 0 {
			f.Summary, f.Advice = who+" was running"+t.in()+" at a single look", "watch it for longer to tell a loop from progress"
		}
		f.culprits = t.withPeers()
		return f
	case polling:
		return describePoller(t)
	}
	return g.describeSleeper(t)
}

func describePoller(t *thread) finding {
	summary := t.label() + " keeps waking and waiting again" + t.in()
	switch t.wait.Kind {
	case report.WaitChild:
		summary = t.label() + " starts one short-lived child after another"
	case report.WaitSleep, report.WaitGIL, "":
	default:
		summary += "; it " + waitText(t, nil)
	}
	return newFinding(report.Spin, report.Likely, summary, "this loop polls for something that does not happen: find what it checks", t)
}

// withPeers returns t and the other threads that do the same at the same place.
func (t *thread) withPeers() []*thread {
	peers := []*thread{t}
	for _, other := range t.process.members {
		if other != t && other.Group == t.Group && other.state == t.state {
			peers = append(peers, other)
		}
	}
	return peers
}

func describeWedged(t *thread) finding {
	f := newFinding(report.Uninterruptible, report.Likely, t.label()+" is stuck in the kernel"+t.in(),
		"no signal ends this wait: its kernel stack names the driver or file system", t)
	if where := cmp.Or(t.Wchan, t.Syscall); where != "" {
		f.Summary = fmt.Sprintf("%s is stuck in the kernel (%s)%s", t.label(), where, t.in())
	}
	if t.Activity.Still > 0 {
		f.Certainty = report.Proven
	}
	f.Blame = report.BlameUnknown
	if explanation, ok := gpustack.Wedged(append([]string{t.Wchan}, t.KernelStack...)); ok {
		f.Blame, f.Certainty = report.BlameMachine, report.Likely
		f.note(explanation)
	} else if strings.HasPrefix(t.Syscall, "clone") || t.Syscall == "vfork" {
		f.Blame, f.Advice = report.BlameProgram, "after vfork a parent waits until its child calls exec or exits: see the child's stack"
	}
	return f
}

func (g *graph) describeSleeper(t *thread) finding {
	if len(t.Frames) == 0 && t.Syscall == "" && t.Wchan == "" {
		return newFinding(report.Unknown, report.Likely, t.label()+" is asleep, and nothing could be read of it", "see what was not read, below")
	}
	if f, ok := describeLoneDeadlock(t); ok {
		return f
	}
	lasts := func(p *process) bool { return p.lead != nil && !t.restarts(p) }
	if t.wait.Kind == report.WaitChild && t.Activity.Wakeups > 0 && !slices.ContainsFunc(t.awaitedChildren(t.process.children), lasts) {
		return describePoller(t)
	}
	advice := cmp.Or(t.traits().advice, "find what should end this wait")
	f := newFinding(report.Blocked, report.Likely, t.label()+" "+waitText(t, nil)+t.in(), advice, t)
	distantPeer := t.wait.Kind == report.WaitSocket && len(t.wait.Processes) == 0
	switch {
	case t.wait.Kind == report.WaitPipeWrite && g.report.Progress.Unread:
		f.Summary = t.label() + " cannot write, because nobody reads hangwatch's own output"
		f.Advice, f.Blame = "keep reading its stdout and stderr, or send them to a file", report.BlameUnknown
	case t.wait.Listening:
		f.Advice, f.Blame = "nobody connects: find the client that should, or what should stop this server", report.BlameUnknown
	case t.wait.Unaccepted:
		f.Advice = "the listener is open, but nobody calls accept: find what its thread does instead"
		if distantPeer {
			f.Blame = report.BlameUnknown
		}
	case t.callsManager():
		f.note("it waits for an object of a multiprocessing.Manager, which does not record who should release it")
		f.Advice = "find the process that should release, set or fill that object: the manager only keeps it"
	case t.wait.Kind == report.WaitSocket && t.talksToItself() && t.wait.Detail == "":
		f.note("the socket's other end is open only in this same process")
		f.Advice = "find the thread that should serve that end; if it was meant for a child, close this process's copy"
	case distantPeer, t.wait.Kind == report.WaitFileLock:
		f.Blame = report.BlameUnknown
	case t.isForked() && t.stack.openMP.Kind != "":
		f.Advice = "this process was forked, and an OpenMP team's threads stay behind in the parent: use spawn, or no OpenMP before the fork"
	case t.wait.Kind == report.WaitPipeRead && t.talksToItself():
		f.Advice = "the pipe's write end is open in this process alone: find the thread that should write to it, or close it before waiting for the reader to finish"
	case t.wait.Kind == report.WaitPipeWrite && t.talksToItself():
		f.Advice = "the pipe's read end is open in this process alone: find the thread that should read it, or close it"
	case t.traits().forResult && g.allIdle(t.wait.Processes):
		f.note("every worker of its pool is idle, so the job was lost")
		f.Advice = "look for a worker that was killed or exited inside the job, or for a result that could not be unpickled"
	case t.isLeftByFork():
		f.Advice = "this process was forked, and the thread that would end this wait may have stayed behind in the parent: start threads after the fork"
	case t.inTask && t.alike > 1 && t.awaitsOwnResult():
		f.culprits = t.withPeers()
		f.note(fmt.Sprintf("%d workers wait here, each inside a task", len(f.culprits)))
		f.Advice = "if they wait for tasks of their own pool, no worker is left to run those: do not wait inside a task"
	}
	return f
}

// allIdle reports whether there are such processes, and each is a worker with no task.
func (g *graph) allIdle(pids []int) bool {
	return len(pids) > 0 && !slices.ContainsFunc(pids, func(pid int) bool {
		p := g.byPID[pid]
		return p != nil && p.lead != nil && !p.lead.wait.ForWork
	})
}

// describeLoneDeadlock is for a wait that, for all that can be seen, nobody but the waiter could end.
func describeLoneDeadlock(t *thread) (finding, bool) {
	w, known := t.wait, t.traits()
	summary := t.label() + " " + waitText(t, nil) + t.in()
	ownerless := known.exclusive && known.inMemory && w.Holder == 0 && len(w.Outsiders) == 0
	isPipe := w.Kind == report.WaitPipeRead || w.Kind == report.WaitPipeWrite
	switch {
	case w.Lost != "":
		return deadlock([]*thread{t}, []edge{{}}, report.Likely), true
	case w.Timed:
	case ownerless && t.inHandler():
		return newFinding(report.Deadlock, report.Likely, t.label()+" "+waitText(t, nil)+" inside a signal handler"+t.in(), handlerAdvice, t), true
	case ownerless && !w.Shared:
		f := newFinding(report.Deadlock, report.Likely, summary+", and no other thread is seen to hold it", ownerlessAdvice, t)
		if t.isForked() {
			f.Advice = "this process was forked: a thread that stayed behind in the parent may have held it"
		}
		f.note("not proven: the lock does not say who holds it")
		return f, true
	case isPipe && t.talksToItself() && t == t.process.lead && t.isAlone():
		f := deadlock([]*thread{t}, []edge{{to: t, evidence: report.EvidenceRecorded}}, report.Likely)
		f.note("not proven: another thread or a signal could still end the wait")
		return f, true
	}
	return finding{}, false
}

// isAlone reports whether no other thread of t's process could act for it. A task needs a thread to run on.
func (t *thread) isAlone() bool {
	return !slices.ContainsFunc(t.process.members, func(o *thread) bool { return o != t && o.state != idle && o.Task == 0 })
}

// isForked reports whether t is the thread that a fork without an exec has carried into its process.
func (t *thread) isForked() bool {
	p := t.process
	return t.TID == p.PID && p.parent != nil && len(p.Argv) > 0 && slices.Equal(p.Argv, p.parent.Argv)
}

// isLeftByFork reports whether t waits for another thread of a forked process that has none.
func (t *thread) isLeftByFork() bool {
	isPrivate := t.traits().inMemory && !t.wait.Shared && len(t.wait.Processes) == 0
	return isPrivate && t.isForked() && len(t.process.members) == 1 && len(t.process.parent.members) > 1
}
