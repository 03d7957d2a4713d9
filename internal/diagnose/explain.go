package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/gpu/gpustack"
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
	g.trace(start)
	var path []*thread
	position := map[*thread]int{}
	at := start
	for ; at != nil && position[at] == 0; at = at.trail.next {
		path = append(path, at)
		position[at] = len(path)
	}
	var f finding
	if at != nil {
		cycle := path[position[at]-1:]
		// A guess makes no cycle, so the trail ends before it, unless it is a join and a pipe is plainly full.
		full := slices.ContainsFunc(cycle, func(t *thread) bool { return t.wait.Kind == report.WaitPipeWrite })
		if guess := slices.IndexFunc(cycle, func(t *thread) bool { return t.trail.guessed && (!full || !t.follows()) }); guess >= 0 {
			path = path[:position[cycle[guess]]]
		} else {
			f = deadlock(cycle, report.Likely)
			f.note(doubt(cycle))
			return f
		}
	}
	end := path[len(path)-1]
	if f = g.describe(end); f.Kind != report.Deadlock {
		for i, t := range path[:len(path)-1] {
			f.Chain = append(f.Chain, link(t, path[i+1], t.trail.guessed))
		}
	}
	if f.Kind == report.Blocked && len(path) > 1 {
		f.Advice = cmp.Or(holderAdvice(path[len(path)-2], end), f.Advice)
	}
	return f
}

// holderAdvice is for a sleeper whose fault is what it keeps from the waiter, more than its own wait.
func holderAdvice(waiter, holder *thread) string {
	switch waiter.wait.Kind {
	case report.WaitLock, report.WaitFileLock, report.WaitGIL:
		if !waiter.trail.guessed {
			return "it blocks while it holds " + waiter.wait.Object + ": release that first, or bound its wait"
		}
	case report.WaitPipeRead:
		if holder.process.parent != waiter.process && holder.process.PPID != waiter.process.PPID {
			return "a pipe ends only when every copy of its write end is closed: close it in processes that outlive the writer"
		}
	case report.WaitJoin:
		if holder.wait.Kind == report.WaitSignal {
			return "tell that thread to stop before joining it"
		}
	}
	return ""
}

// doubt says why a cycle is not proven.
func doubt(cycle []*thread) string {
	switch {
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
	case report.WaitSleep, "":
	default:
		summary += "; it " + waitText(t, nil)
	}
	return newFinding(report.Spin, report.Likely, summary, "this loop polls for something that does not happen: find what it checks", t)
}

// withPeers returns t and the other threads that are busy at the same place.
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
	if t.wait.Lost != "" {
		return deadlock([]*thread{t}, report.Likely)
	}
	if t.wait.Kind == report.WaitLock && t.wait.Holder == 0 && t.reenters() {
		return newFinding(report.Deadlock, report.Likely, t.label()+" "+waitText(t, nil)+" inside a signal handler"+t.in(),
			"the interrupted code probably holds it: call only async-signal-safe functions in a handler", t)
	}
	if t.wait.Kind == report.WaitLock && !t.wait.Timed && !t.wait.Shared && t.wait.Holder == 0 &&
		(t.process.isCalm(nil) || t.process.locksCross()) {
		f := newFinding(report.Deadlock, report.Likely, "no thread that is still running is likely to release the lock", "check the order in which these threads take their locks, and whether one holds it already")
		f.note("not proven: the lock does not say who holds it")
		for _, other := range t.process.members {
			if other.wait.Kind == report.WaitLock && other.wait.Holder == 0 {
				f.culprits, f.Chain = append(f.culprits, other), append(f.Chain, link(other, nil, false))
			}
		}
		return f
	}
	if t.wait.Kind == report.WaitChild && t.Activity.Wakeups > 0 && !slices.ContainsFunc(t.process.children, func(p *process) bool { return p.lead != nil && !t.restarts(p) }) {
		return describePoller(t)
	}
	f := newFinding(report.Blocked, report.Likely, t.label()+" "+waitText(t, nil)+t.in(), blockedAdvice(t.wait), t)
	if t.wait.Kind == report.WaitPipeWrite && g.report.Progress.Unread {
		f.Summary, f.Advice = t.label()+" cannot write, because nobody reads hangwatch's own output", "keep reading its stdout and stderr, or send them to a file"
		f.Blame = report.BlameUnknown
	}
	if t.wait.Kind == report.WaitSocket && len(t.wait.Processes) == 0 || t.wait.Kind == report.WaitFileLock {
		f.Blame = report.BlameUnknown
	}
	return f
}

func blockedAdvice(w report.Wait) string {
	switch w.Kind {
	case report.WaitStdin:
		return "nobody answers in CI: turn the prompt off, or run it with </dev/null"
	case report.WaitSocket:
		return "check the other end of the connection, and give the call a time-out"
	case report.WaitFileLock:
		return "end the process that holds the lock, or give each job its own file"
	case report.WaitEvent, report.WaitBarrier:
		return "find who should signal it: that thread may have exited, or signalled too early"
	case report.WaitSignal:
		return "only a signal ends this wait: find who should send it"
	case report.WaitSleep:
		return "it wakes by itself: shorten the sleep or raise the limit"
	}
	return "find what should end this wait"
}

func link(waiter, holder *thread, guessed bool) report.Link {
	l := report.Link{Waiter: waiter.label(), WaiterTID: waiter.TID, Object: cmp.Or(waiter.wait.Object, string(waiter.wait.Kind))}
	if holder != nil {
		l.Holder, l.HolderTID = holder.label(), holder.TID
	}
	if guessed {
		l.Text = waitText(waiter, nil) + "; presumably for " + l.Holder
	} else {
		l.Text = waitText(waiter, holder)
	}
	return l
}

// waitText completes a sentence that starts with t's label. holder may be nil.
func waitText(t, holder *thread) string {
	w, other := t.wait, strings.Join(t.wait.Outsiders[:min(len(t.wait.Outsiders), 2)], " and ")
	switch {
	case holder == t:
		other = "itself"
	case holder != nil:
		other = holder.label()
	}
	with := func(text, relation string) string {
		if other == "" {
			return text
		}
		return text + relation + other
	}
	switch w.Kind {
	case report.WaitLock, report.WaitGIL:
		if w.Lost != "" {
			return "waits for " + w.Object + ", but " + w.Lost
		}
		return with("waits for "+w.Object, ", held by ")
	case report.WaitFileLock:
		return with("waits for the lock on "+w.Object, ", held by ")
	case report.WaitJoin:
		if t.TID == 0 {
			return "waits in " + w.Object
		}
		return "waits for " + cmp.Or(other, "a thread") + " to end"
	case report.WaitChild:
		return "waits for " + cmp.Or(other, "a child") + " to exit"
	case report.WaitPipeRead:
		return with("waits to read "+w.Object, ", whose write end is open in ")
	case report.WaitPipeWrite:
		return with("waits for room in "+w.Object, ", whose read end is open in ")
	case report.WaitStdin:
		return "waits for an answer on standard input"
	case report.WaitSleep:
		if w.Length > 0 {
			return "sleeps for " + w.Length.String()
		}
		return "sleeps"
	case report.WaitSignal:
		return "waits for a signal"
	case report.WaitPoll:
		if w.Object == "" && holder == nil {
			return "idles in an event loop"
		}
	case "":
		if t.State == "R" {
			return "polls"
		}
		return "is blocked in " + cmp.Or(t.Syscall, t.Wchan, "the kernel")
	}
	return with("waits on "+cmp.Or(w.Object, "its descriptors"), ", whose other end is in ")
}
