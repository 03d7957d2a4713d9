package diagnose

import (
	"slices"
	"strconv"

	"github.com/hangwatch/hangwatch/report"
)

// This file infers links from how the threads of one process stand to each other.

// A setKey names a rule of inference and what it was asked about.
type setKey struct{ rule, about string }

// mostSets bounds the passes over one process's threads, which keeps diagnosis linear.
const mostSets = 256

// set returns the threads that find gives, and calls it once for each key.
func (p *process) set(rule, about string, find func() []*thread) []*thread {
	key := setKey{rule, about}
	threads, known := p.sets[key]
	affordable := about == "" || len(p.sets) < mostSets
	if !known && affordable {
		threads = find()
		p.sets[key] = threads
	}
	return threads
}

func (p *process) filter(keep func(*thread) bool) (threads []*thread) {
	for _, t := range p.members {
		if keep(t) {
			threads = append(threads, t)
		}
	}
	return threads
}

// those returns a few distinct members that keep accepts.
func (p *process) those(rule, about string, keep func(*thread) bool) []*thread {
	return p.set(rule, about, func() []*thread { return distinct(p.filter(keep)) })
}

func (p *process) engagedMembers() []*thread {
	return p.those("engaged", "", func(t *thread) bool { return t.posture >= engaged && t != p.lead })
}

func (p *process) requestHandlers() []*thread {
	return p.those("handlers", "", func(t *thread) bool { return t.stack.handlesRequest })
}

func (p *process) childLeads() []*thread {
	return p.set("children", "", func() (leads []*thread) {
		for _, child := range p.children {
			if child.lead != nil {
				leads = append(leads, child.lead)
			}
		}
		return distinct(leads)
	})
}

// forgetFrameworkLoops takes event loops to be idle where none of them runs the user's code. Their first task only waits to be told to stop.
func (p *process) forgetFrameworkLoops() {
	if slices.ContainsFunc(p.members, func(t *thread) bool { return t.Task != 0 && t.stack.ownCode }) {
		return
	}
	for _, t := range p.members {
		if t.awaitsTask() && !t.stack.ownCode {
			t.wait = report.Wait{Kind: report.WaitPoll}
		}
	}
}

// awaitsTask reports whether t is a thread that waits for an asyncio task, as one that runs an event loop does.
func (t *thread) awaitsTask() bool {
	return t.Task == 0 && len(t.wait.Releasers) > 0 && t.wait.Releasers[0].Task != 0
}

// markTasks finds the workers that are inside a task: those that a framework called, those whose fellows
// stand idle elsewhere, and those of a pool in which each worker waits for a result of its own.
func (p *process) markTasks() {
	hasIdleWorker, resources := map[string]bool{}, map[int][2]report.Address{}
	for _, t := range p.members {
		if t.posture == resting && t.traits().inMemory {
			hasIdleWorker[t.stack.start] = true
		}
		if seen := resources[t.Group]; t.awaitsOwnResult() && seen[0] != t.wait.Address {
			resources[t.Group] = [2]report.Address{t.wait.Address, seen[0]}
		}
	}
	isWorker := slices.ContainsFunc(p.members, func(t *thread) bool { return t.TID == p.PID && !t.isMain() && !t.stack.ownCode })
	for _, t := range p.members {
		// In a framework's worker process, the user's code runs only as a task, which has no reason to rest.
		if isWorker && t.stack.calledBack && t.posture == resting && t.traits().inMemory {
			t.posture = paused
		}
		if t.stack.ownCode && t.TID != p.PID && t.Goroutine != 1 && t.posture > resting {
			fellowsAwaitOwnResults, fellowsAwaitFutures := resources[t.Group][1] != 0, t.alike > 1 && t.wait.Kind == report.WaitFuture
			t.inTask = t.stack.calledBack || hasIdleWorker[t.stack.start] || fellowsAwaitOwnResults || fellowsAwaitFutures
			p.hasTask = p.hasTask || t.inTask
		}
	}
}

func (t *thread) awaitsOwnResult() bool {
	madeForOneCall := t.traits().forResult || t.wait.OnStack
	return t.posture == engaged && t.wait.Kind != report.WaitJoin && madeForOneCall
}

// taskRunners leads to the workers that are inside a task, from a thread that may have handed it out.
func (t *thread) taskRunners() []edge {
	known, least := t.traits(), engaged
	switch {
	case t.delegates() && known.posture != paused:
		least = ticking // the user's code that a framework called outranks the framework's own loop
	case t.inTask, known.exclusive, !known.inMemory, t.isIdleFellow():
		return nil
	case known.forResult && t.Goroutine == 0 && t.Task == 0: // for those, a link would have been read
		least = paused
	}
	return edgesTo(t.process.membersInTasks(), report.EvidenceMember, least)
}

// isIdleFellow reports whether t is a worker without a task. It waits for whoever hands them out, not for the other workers.
func (t *thread) isIdleFellow() bool {
	isFellow := func(o *thread) bool { return o.stack.start == t.stack.start }
	return t.posture == resting && slices.ContainsFunc(t.process.membersInTasks(), isFellow)
}

func (p *process) membersInTasks() []*thread {
	return p.those("in a task", "", func(t *thread) bool { return t.inTask && !t.runsGoTest() })
}

func (t *thread) awaitsSubtests() bool {
	if t.Goroutine == 0 || !t.traits().inMemory {
		return false
	}
	hasReturned := !t.hasUser() && t.calls("testing.tRunner") // and now waits for its parallel subtests
	return hasReturned || calls(t.library(), "testing.(*T).Run")
}

func (t *thread) isRustHarness() bool {
	return t.wait.Kind == report.WaitJoin && t.TID == t.process.PID && calls(t.library(), rustHarness)
}

// runningTests leads from a test harness to its tests.
func (t *thread) runningTests() []edge {
	var tests []*thread
	switch p := t.process; {
	case t.isRustHarness():
		tests = p.those("Rust tests", "", func(o *thread) bool { return o.calls("test::run_test") && !o.calls(rustHarness) })
	case t.awaitsSubtests():
		tests = p.those("Go tests", strconv.Itoa(t.Goroutine), func(o *thread) bool {
			unknownParent := o.Creator == 0 && o.hasUser() && !o.awaitsSubtests()
			mayBeOurs := o.Creator == t.Goroutine || unknownParent
			return o != t && o.runsGoTest() && mayBeOurs
		})
	}
	return edgesTo(tests, report.EvidenceRuns, resting)
}

// initializers leads from the waiter for a one-time initialization to the thread that is inside it, which may be the same.
// That thread has a frame on the line from which the waiter made its call, and has gone on from there into the user's code.
func (t *thread) initializers() []edge {
	i := t.userIndex()
	if t.wait.Kind != report.WaitOnce || i < 0 {
		return nil
	}
	call := t.Frames[i]
	inside := t.process.those("initializers", call.Function+":"+strconv.Itoa(call.Line), func(o *thread) bool {
		own := o.userIndex()
		if own < 0 {
			return false
		}
		if o.wait.Kind == report.WaitOnce {
			own++
		}
		return slices.ContainsFunc(o.Frames[own:], func(f report.Frame) bool {
			return f.Function == call.Function && f.File == call.File && f.Line == call.Line
		})
	})
	return edgesTo(inside, report.EvidenceHeld, resting)
}

// absentMembers leads from a place where a team meets to the members that stand elsewhere.
func (t *thread) absentMembers() []edge {
	p := t.process
	if t.stack.openMP.Kind != "" {
		least := resting
		if t.wait.Kind == report.WaitLock {
			least = listening
		}
		inRegion := p.those("in a region", "", func(o *thread) bool { return o.stack.inRegion && o.wait.Kind != report.WaitBarrier })
		return edgesTo(inRegion, report.EvidenceMember, least)
	}
	meeting := t.meetingPlace()
	if meeting == "" {
		return nil
	}
	arrived := p.set("arrived", meeting, func() []*thread { return p.filter(func(o *thread) bool { return o.meetingPlace() == meeting }) })
	isBarrier := t.wait.Kind == report.WaitBarrier
	if len(arrived) < 2 && !isBarrier {
		return nil
	}
	absent := p.set("absent", meeting, func() []*thread {
		starts := map[string]bool{}
		for _, o := range arrived {
			starts[o.stack.start] = o.stack.ownCode
		}
		absent := p.filter(func(o *thread) bool { return starts[o.stack.start] && o.meetingPlace() != meeting })
		// Where few spin and many rest, or the rest compute too, the spinners are a pool's tasks and wait for nobody.
		isNoMeeting := len(absent) >= len(arrived) || slices.ContainsFunc(absent, func(o *thread) bool { return o.Group == t.Group })
		if t.state == busy && isNoMeeting {
			return nil
		}
		return distinct(absent)
	})
	// A program may start all its threads through one function, so of several places the quiet ones prove nothing.
	least := paused
	if t.state == busy && !isBarrier {
		isBarrier = slices.Contains(arrived, p.lead) || t.wait.Kind == report.WaitFlag
	}
	if len(absent) == 1 && isBarrier {
		least = resting
	}
	return edgesTo(absent, report.EvidenceMember, least)
}

// absentProcesses leads from a barrier in shared memory to the processes that began as t's did, and stand elsewhere.
func (t *thread) absentProcesses() []edge {
	if t.wait.Kind != report.WaitBarrier {
		return nil
	}
	absent := slices.DeleteFunc(slices.Clone(t.sharers()), func(o *thread) bool {
		return o.wait.Kind == report.WaitBarrier || !o.stack.ownCode || o.stack.start != t.stack.start
	})
	return edgesTo(absent, report.EvidenceMember, resting)
}

// sharers returns the leads of t's sibling processes, if it waits for something in memory that they may share.
func (t *thread) sharers() []*thread {
	if !t.wait.Shared || t.process.parent == nil {
		return nil
	}
	return t.process.parent.childLeads()
}

// meetingPlace is equal for threads that wait for one barrier or condition, or spin in one function. It is empty for any other.
func (t *thread) meetingPlace() string {
	switch kind := t.wait.Kind; {
	case t.state == busy && t.spinsInPlace():
		return t.Frames[t.userIndex()].Function
	case t.wait.ForWork:
	case kind != report.WaitBarrier && t.wait.Address == 0:
	case kind == report.WaitBarrier, kind == report.WaitEvent, kind == report.WaitGroup:
		return t.wait.Address.String()
	}
	return ""
}

// spinsInPlace reports whether a busy thread was found only on the few lines of one short loop.
func (t *thread) spinsInPlace() bool {
	const mostLines = 3
	i := t.userIndex()
	return i >= 0 && len(t.Samples) <= mostLines && !slices.ContainsFunc(t.Samples, func(s report.Sample) bool { return s.Function != t.Frames[i].Function })
}

// crossingWaiters is the last resort for a lock without an owner: a thread that waits for another such lock may hold it.
func (g *graph) crossingWaiters(t *thread) []edge {
	ownerless := func(o *thread) bool {
		return o.wait.Kind == report.WaitLock && o.wait.Holder == 0 && o.wait.Lost == "" && o.wait.Address != 0 && o.state == asleep
	}
	// Where those who use the lock are known, a thread that is not among them does not hold it.
	takesPart := func(e edge) bool { return !e.weak() || e.to.posture >= paused }
	if !ownerless(t) || len(g.releasersBy(t, takesPart)) > 0 {
		return nil
	}
	return edgesTo(t.process.those("ownerless", "", ownerless), report.EvidenceStill, engaged)
}
