package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// provenDeadlock looks for threads whose waits only each other could end.
func (g *graph) provenDeadlock() (finding, bool) {
	trapped := g.trapped()
	next := func(t *thread) *thread {
		if holder := g.byTID[t.wait.Holder]; holder != nil || t.wait.Lost != "" {
			return holder
		}
		target := t.process
		for _, pid := range t.wait.Processes {
			if pid != t.process.PID {
				target = g.byPID[pid]
			}
		}
		return target.lead
	}
	var found []finding
	visited, sealed := map[*thread]int{}, map[*process]bool{}
	starts := g.threads
	if root := g.byPID[g.report.PID]; root != nil && root.lead != nil {
		starts = append([]*thread{root.lead}, starts...)
	}
	for walk, start := range starts {
		var path []*thread
		at := start
		for ; at != nil && trapped[at] && visited[at] == 0; at = next(at) {
			visited[at], path = walk+1, append(path, at)
		}
		joinsEarlierWalk := at != nil && visited[at] != walk+1
		if len(path) == 0 || joinsEarlierWalk {
			continue
		}
		cycle := path[len(path)-1:]
		if at != nil {
			cycle = path[slices.Index(path, at):]
		}
		if p := cycle[0].process; len(cycle) == 1 && cycle[0].wait.Kind == report.WaitLock {
			// Some programs use a mutex as a semaphore, which another thread then unlocks.
			if _, known := sealed[p]; !known {
				sealed[p] = p.hasNoOutsideWaker(trapped) && !slices.ContainsFunc(p.members, (*thread).mayBeWokenFromOutside)
			}
			othersMayUnlock := cycle[0].wait.Shared && cycle[0].wait.Lost == ""
			if !sealed[p] || othersMayUnlock {
				continue
			}
		}
		edges := make([]edge, len(cycle))
		for i, t := range cycle {
			edges[i] = edge{to: next(t), evidence: report.EvidenceRecorded}
		}
		found = append(found, deadlock(cycle, edges, report.Proven))
	}
	if len(found) == 0 {
		return finding{}, false
	}
	f := found[0]
	for _, other := range found[1:] {
		f.culprits, f.Chain = append(f.culprits, other.culprits...), append(f.Chain, other.Chain...)
	}
	return f, true
}

// trapped returns the largest set of threads each of which can be woken only by others of the set.
func (g *graph) trapped() map[*thread]bool {
	trapped := map[*thread]bool{}
	waiters, waitersOnProcess := map[*thread][]*thread{}, map[*process][]*thread{}
	var free []*thread
	for _, t := range g.threads {
		if trapped[t] = g.waitsForGood(t); !trapped[t] {
			if t.State != "Z" {
				free = append(free, t)
			}
			continue
		}
		if holder := g.byTID[t.wait.Holder]; holder != nil {
			waiters[holder] = append(waiters[holder], t)
		}
		for _, pid := range t.wait.Processes {
			waitersOnProcess[g.byPID[pid]] = append(waitersOnProcess[g.byPID[pid]], t)
		}
	}
	for len(free) > 0 {
		t := free[len(free)-1]
		free = free[:len(free)-1]
		for _, w := range append(waiters[t], waitersOnProcess[t.process]...) {
			if trapped[w] {
				trapped[w], free = false, append(free, w)
			}
		}
		delete(waitersOnProcess, t.process)
	}
	return trapped
}

// waitsForGood reports whether nothing but known threads of the tree can end t's wait.
func (g *graph) waitsForGood(t *thread) bool {
	w, holder := t.wait, g.byTID[t.wait.Holder]
	switch {
	case t.process.Death != nil, t.process.TimerPending:
		return false
	case w.Kind == report.WaitGIL:
		return holder != nil && holder != t && holder.Activity.Still > 0
	case !w.Confirmed || w.Timed || len(w.Outsiders) > 0 || w.Kind == report.WaitStdin:
		return false
	case w.Kind == report.WaitLock || w.Kind == report.WaitJoin:
		return holder != nil || w.Lost != ""
	}
	// A handled signal ends these other waits.
	return !t.process.HandlesSignals && len(w.Processes) > 0 && !slices.ContainsFunc(w.Processes, func(pid int) bool {
		return g.byPID[pid] == nil || g.byPID[pid].lead == nil
	})
}

// hasNoOutsideWaker reports whether no thread of p can wake unless another of them wakes it.
func (p *process) hasNoOutsideWaker(trapped map[*thread]bool) bool {
	return !slices.ContainsFunc(p.members, func(t *thread) bool {
		if t.traits().inMemory || t.wait.Kind == report.WaitSignal {
			return t.wait.Timed && t.state != idle
		}
		return !trapped[t] && t.state != idle
	})
}

// mayBeWokenFromOutside reports whether another process, or a timer, can end t's wait.
func (t *thread) mayBeWokenFromOutside() bool {
	known := t.traits()
	hasNoOwner := known.inMemory && !known.exclusive && t.wait.Kind != report.WaitJoin
	anyoneMayEnd := hasNoOwner || t.wait.Kind == report.WaitSignal
	reachable := t.wait.Shared || t.process.HandlesSignals || t.Syscall == "rt_sigtimedwait"
	return anyoneMayEnd && reachable && t.state != idle
}

// cycleOrder lists the kinds of wait by how much each says about how to break a cycle that has it.
var cycleOrder = []report.WaitKind{
	report.WaitPipeWrite, report.WaitPipeRead, report.WaitSocket, report.WaitGIL, report.WaitOnce, report.WaitSend, report.WaitFuture,
	report.WaitJoin, report.WaitChild, report.WaitGroup, report.WaitBarrier, report.WaitSemaphore, report.WaitFlag,
}

// deadlock describes a cycle, or one thread whose lock nobody is left to release. edges leads from each thread to the next.
func deadlock(cycle []*thread, edges []edge, certainty report.Certainty) finding {
	f := newFinding(report.Deadlock, certainty, "", "take the locks in one order, or release one before waiting for the next", cycle...)
	kinds := map[report.WaitKind]bool{}
	for i, t := range cycle {
		f.Chain, kinds[t.wait.Kind] = append(f.Chain, link(t, edges[i])), true
	}
	first := cycle[0]
	if !slices.ContainsFunc(cycle, func(t *thread) bool { return t.traits().exclusive }) {
		f.Advice = nobodyAdvice
	}
	switch {
	case first.wait.Lost != "" && first.Task != 0:
		f.Summary = "nothing will resume " + first.label() + first.in()
		f.Advice = "keep a task's loop running until the task ends, and reach a loop from other threads only with call_soon_threadsafe"
		return f
	case first.wait.Lost != "" && first.traits().exclusive:
		f.Summary = "nobody is left to release " + cmp.Or(first.wait.Object, first.traits().noun)
		f.Advice = "unlock on every path out of the owner; after a fork in a threaded program, exec at once or use pthread_atfork"
		if !first.isMain() {
			f.Advice = "in a program that has threads, start processes by spawn or forkserver, not by fork"
		}
		return f
	case first.wait.Lost != "":
		f.Summary, f.Advice = "nothing can end the wait of "+first.label()+first.in(), first.traits().advice
		return f
	case len(cycle) == 1:
		f.Summary = first.label() + " waits for itself" + first.in()
		f.Advice = "look for the earlier call that took it, further up this stack or on a path that returned early"
	case len(cycle) == 2:
		f.Summary = fmt.Sprintf("%s and %s wait for each other", first.label(), cycle[1].label())
	default:
		f.Summary = fmt.Sprintf("%d threads wait for each other in a cycle", len(cycle))
	}
	if len(cycle) == 1 && first.inHandler() {
		f.Summary, f.Advice = f.Summary+", inside a signal handler", handlerAdvice
		return f
	}
	if i := slices.IndexFunc(cycleOrder, func(kind report.WaitKind) bool { return kinds[kind] }); i >= 0 {
		f.Advice = traitsOf[cycleOrder[i]].cycleAdvice
	}
	if len(cycle) == 2 && len(kinds) == 1 && kinds[report.WaitPipeRead] {
		f.Advice = "each expects the other to write first: flush after each write, and close a pipe that has nothing more to carry"
	}
	if readsTwice(cycle) {
		f.Advice = "a writer that waits for an RWMutex keeps new readers out, so a second RLock waits for the first: do not take the read lock while holding it"
	}
	awaitsWork := kinds[report.WaitEvent] || kinds[report.WaitReceive]
	if awaitsEnd := kinds[report.WaitJoin] || kinds[report.WaitGroup]; len(cycle) == 2 && awaitsEnd && awaitsWork {
		f.Advice = stopAdvice
	}
	return f
}

// readsTwice reports whether the cycle is a reader and a writer of one Go RWMutex. The writer can wait only for a read lock that the reader has already.
func readsTwice(cycle []*thread) bool {
	in := func(function string) bool {
		return slices.ContainsFunc(cycle, func(t *thread) bool { return calls(t.library(), function) })
	}
	return len(cycle) == 2 && cycle[0].sharesResource(cycle[1]) && in("sync.(*RWMutex).RLock") && in("sync.(*RWMutex).Lock")
}
