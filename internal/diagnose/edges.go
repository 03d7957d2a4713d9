package diagnose

import (
	"cmp"
	"iter"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// mostEdges bounds those that one source gives for one wait, which keeps diagnosis linear.
const mostEdges = 24

// edges yields the sets of threads that t may wait for, from the firmest evidence to the weakest.
func (g *graph) edges(t *thread) iter.Seq[[]edge] {
	return func(yield func([]edge) bool) {
		switch t.state {
		case asleep, polling:
		case busy:
			_ = yield(g.wakers(t)) && yield(t.absentMembers())
			return
		default:
			return
		}
		if holder := g.byTID[t.wait.Holder]; holder != nil {
			// A thread that has the GIL between two sleeps is about to let go.
			if t.wait.Kind != report.WaitGIL || holder.state != polling {
				yield([]edge{{to: holder, evidence: report.EvidenceRecorded}})
			}
			return
		}
		if t.wait.Lost != "" {
			return
		}
		for _, source := range []func(*thread) []edge{
			g.readReleasers, (*thread).runningTests, (*thread).initializers, g.wakers, g.otherEnds,
			(*thread).absentMembers, (*thread).absentProcesses, g.referrers, (*thread).taskRunners, (*thread).startedProcesses, g.crossingWaiters,
		} {
			if !yield(source(t)) {
				return
			}
		}
	}
}

func (g *graph) readReleasers(t *thread) []edge { return g.releasersBy(t, edge.read) }

func (g *graph) wakers(t *thread) []edge {
	return g.releasersBy(t, func(e edge) bool { return !e.read() && !e.weak() })
}

func (g *graph) referrers(t *thread) []edge { return g.releasersBy(t, edge.weak) }

// A releaserList identifies a slice that many waits may share.
type releaserList struct {
	first   *report.Releaser
	length  int
	process *process
}

// releasersBy returns edges to those of the wait's releasers whose evidence fits.
func (g *graph) releasersBy(t *thread, fits func(edge) bool) (edges []edge) {
	releasers := t.wait.Releasers
	if len(releasers) == 0 {
		return nil
	}
	key := releaserList{&releasers[0], len(releasers), t.process}
	all, known := g.releasers[key]
	if !known {
		all = g.resolve(t.process, releasers)
		g.releasers[key] = all
	}
	for _, e := range all {
		reachable := e.to.process == t.process || t.mayCrossTo(e.to.process)
		if reachable && fits(e) {
			e.least = t.leastFor(e)
			edges = append(edges, e)
		}
	}
	return edges
}

func (g *graph) resolve(p *process, releasers []report.Releaser) (edges []edge) {
	byEvidence := map[report.Evidence][]*thread{}
	var order []report.Evidence
	for _, r := range releasers {
		to := g.byTID[r.TID]
		if r.Task != 0 {
			to = p.byTask[r.Task]
		} else if r.Goroutine != 0 {
			to = p.byGoroutine[r.Goroutine]
		}
		if to != nil {
			order, byEvidence[r.Evidence] = append(order, r.Evidence), append(byEvidence[r.Evidence], to)
		}
	}
	slices.Sort(order)
	for _, evidence := range slices.Compact(order) {
		edges = append(edges, edgesTo(distinct(byEvidence[evidence]), evidence, resting)...)
	}
	return edges
}

// leastFor says what a releaser's trail must show.
func (t *thread) leastFor(e edge) posture {
	switch {
	case e.read():
		return resting
	case e.evidence == report.EvidenceMember && t.wait.Kind == report.WaitBarrier, e.evidence == report.EvidencePolls && t.wait.Unread > 0:
		return resting
	case t.awaitsScope() && e.to != t.process.lead:
		return resting
	case e.evidence == report.EvidenceWakes && t.takesMessages():
		return paused // a thread on a timer may well feed it, which is then not what it lacks
	case e.weak() && e.to.wait.Periodic:
		return engaged
	case !e.weak(), e.evidence == report.EvidenceRefers && t.awaitsPromise():
		return listening
	case e.evidence == report.EvidenceRefers && e.to.inTask && t.traits().forResult:
		return listening
	case e.evidence == report.EvidenceStarted:
		return engaged
	case t.traits().exclusive, t.traits().forResult, t.wait.Kind == report.WaitBarrier, e.to.inTask:
		return paused // such a resource is handed only to those who take part
	}
	return engaged
}

// takesMessages reports whether t may be in a loop that receives: it is woken at times, or is not the test itself.
func (t *thread) takesMessages() bool {
	woken := t.Activity.Wakeups > 0 && !t.wait.Timed
	receives := t.wait.Kind == report.WaitReceive || t.selects()
	mayLoop := woken || t != t.process.lead
	return receives && mayLoop
}

func (t *thread) selects() bool { return t.Goroutine != 0 && calls(t.library(), "runtime.selectgo") }

// awaitsPromise reports whether t waits on a native future. That is an allocation of its own, which only those who owe it a result refer to.
func (t *thread) awaitsPromise() bool {
	known := t.stack.library
	return known != nil && known.kind == report.WaitFuture
}

// awaitsScope reports whether t waits for Rust's scoped threads, which alone refer to their scope, and only until they end.
func (t *thread) awaitsScope() bool {
	return t.wait.Kind == report.WaitGroup && calls(t.library(), rustScope)
}

// distinct keeps one thread of each set that stands at one place and waits for one thing, and then the few most worth a look.
func distinct(threads []*thread) []*thread {
	type key struct {
		group, holder int
		address       report.Address
		hasTask       bool // the first threads of worker processes look alike, whatever their others do
	}
	threads = slices.Clone(threads)
	slices.SortFunc(threads, compareThreads)
	seen := map[key]bool{}
	threads = slices.DeleteFunc(threads, func(t *thread) bool {
		k := key{t.Group, t.wait.Holder, t.wait.Address, t.process.hasTask}
		repeated := seen[k]
		seen[k] = true
		return repeated
	})
	return threads[:min(len(threads), mostEdges)]
}

func edgesTo(threads []*thread, evidence report.Evidence, least posture) []edge {
	edges := make([]edge, len(threads))
	for i, t := range threads {
		edges[i] = edge{t, evidence, least}
	}
	return edges
}

// otherEnds leads into the processes that the kernel names: the children, or those with the other end of a descriptor.
func (g *graph) otherEnds(t *thread) (edges []edge) {
	var others []*process
	for _, pid := range t.wait.Processes {
		switch p := g.byPID[pid]; {
		case p == nil || p.lead == nil:
		case p != t.process && t.callsManager():
			edges = append(edges, edgesTo(p.managerCulprits(), report.EvidenceServes, paused)...)
		case p != t.process:
			if t.mayCrossTo(p) {
				others = append(others, p)
			}
		case t == p.lead || t.posture >= engaged:
			edges = append(edges, t.servers(p)...)
		}
	}
	if t.wait.Kind == report.WaitChild {
		others = t.awaitedChildren(others)
	}
	others = slices.DeleteFunc(others, t.restarts)
	// A worker without a task owes nobody a result.
	isIdle := func(p *process) bool { return p.lead.wait.ForWork }
	if others = withoutUnlessAll(others, isIdle); t.traits().forResult {
		others = slices.DeleteFunc(others, isIdle)
	}
	if t.wait.Kind == report.WaitReceive { // all who share a queue could feed it, but not those who wait their turn to read it
		others = slices.DeleteFunc(others, func(p *process) bool { return p.lead.wait.Holder == t.TID && t.TID != 0 })
	}
	// Of children that are otherwise alike, a shell waits for the one that it started last.
	slices.SortFunc(others, func(a, b *process) int {
		return cmp.Or(cmp.Compare(b.lead.posture, a.lead.posture), cmp.Compare(a.Age, b.Age), cmp.Compare(b.PID, a.PID))
	})
	var leads []edge
	for _, p := range others[:min(len(others), mostEdges)] {
		leads = append(leads, edge{to: p.lead, evidence: report.EvidenceRecorded})
		// Any thread may serve a descriptor, and a server's first one only hands out connections.
		if t.wait.Kind != report.WaitChild && len(others) == 1 && p.lead.dispatches() {
			edges = append(edges, t.servers(p)...)
		}
	}
	// A request's handler is a better lead than the loop that accepted the connection.
	if slices.ContainsFunc(edges, func(e edge) bool { return e.to.stack.handlesRequest }) {
		return edges
	}
	return append(leads, edges...)
}

// servers leads to the threads that may be at work for t in p, which has the other end of its descriptor.
func (t *thread) servers(p *process) []edge {
	edges := edgesTo(p.engagedMembers(), report.EvidenceServes, engaged)
	if t.wait.Kind == report.WaitSocket {
		edges = append(edges, edgesTo(p.requestHandlers(), report.EvidenceServes, resting)...)
	}
	return edges
}

// dispatches reports whether t waits as the first thread of a server does.
func (t *thread) dispatches() bool {
	return t.wait.Listening || slices.Contains([]report.WaitKind{report.WaitPoll, report.WaitSignal, report.WaitJoin}, t.wait.Kind)
}

// mayCrossTo is false for another rank or the launcher at the other end of a socket: ranks are connected to all of them all the time.
func (t *thread) mayCrossTo(p *process) bool {
	rank := t.process.Rank
	if rank == nil || t.traits().needsThread {
		return true
	}
	return p.Rank != nil && *p.Rank == *rank && p != t.process.parent
}

// restarts reports whether p is only the latest of the short-lived children that t starts in a loop.
func (t *thread) restarts(p *process) bool {
	a, nap := t.Activity, p.lead.wait
	// It may also be caught between two waits, as it starts the next one.
	reaps := t.wait.Kind == report.WaitChild || t.wait.Kind == ""
	if !reaps || a.Wakeups == 0 || p.Age > a.Window || len(p.members) > 1 {
		return false
	}
	if nap.Kind == report.WaitSleep && nap.Length > 0 {
		return nap.Length <= 2*a.Window
	}
	return t.state >= polling && p.lead.Activity.Window == 0
}

// startedProcesses leads to the children of a thread whose wait names none, but may be for one.
func (t *thread) startedProcesses() (edges []edge) {
	p, known := t.process, t.traits()
	supervises := t.stack.awaitsProcess || t.delegates()
	isPackageCall := func(f report.Frame) bool { return f.Language == "python" && !startsThreads(f) }
	inLibrary := t.stack.awaitsWorkers || slices.ContainsFunc(t.library(), isPackageCall)
	waitsInLibrary := inLibrary && known.inMemory
	polls := !known.inMemory && known.posture <= ticking
	mayWait := supervises || waitsInLibrary || polls || t.wait.Shared || t.wait.Listening || t.wait.Kind == report.WaitChild
	speaksForProcess := t == p.lead || t.stack.awaitsProcess || t.stack.awaitsWorkers
	if !mayWait || !speaksForProcess {
		return nil
	}
	leads := slices.DeleteFunc(slices.Clone(p.childLeads()), func(child *thread) bool {
		// Only a shell's wait builtin, which may wait for SIGCHLD, is for the jobs in the background.
		isAside := t.delegates() && child.process.isInBackground() && t.wait.Kind != report.WaitSignal
		return isAside || child.process.keepsTime()
	})
	isOnlyChild := len(leads) == 1 && len(p.childLeads()) == len(p.children)
	for _, child := range leads {
		least := engaged
		switch {
		case t.restarts(child.process):
			continue
		case supervises && child.stack.ownCode, supervises && isOnlyChild:
			least = resting
		case supervises, inLibrary && child.stack.calledBack && !child.isMain():
			least = ticking
		case inLibrary && child.process.hasTask:
			least = paused
		case t.stack.awaitsWorkers, t.wait.Shared && len(p.children) == 1:
			least = paused
		}
		edges = append(edges, edge{child, report.EvidenceStarted, least})
	}
	return edges
}

// isMain reports whether t runs a program of its own, and is no worker that a framework has forked.
func (t *thread) isMain() bool { return !slices.ContainsFunc(t.Frames, startsWorkerProcess) }
