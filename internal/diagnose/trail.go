package diagnose

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// An edge leads from a waiter to a thread that may be able to end its wait.
type edge struct {
	to       *thread
	evidence report.Evidence
	// least is the posture that the trail from there must show, for this evidence to be enough.
	least posture
}

func (e edge) read() bool {
	return e.evidence == report.EvidenceRecorded || e.evidence == report.EvidenceHeld || e.evidence == report.EvidenceRuns
}

// weak evidence fits a bystander as well as a culprit.
func (e edge) weak() bool {
	return !e.read() && e.evidence != report.EvidenceWakes && e.evidence != report.EvidenceMember && e.evidence != report.EvidencePolls
}

// A trail leads from a thread to the one that its wait comes down to.
type trail struct {
	// edge is the one that was taken; its thread is nil at the end.
	edge
	// passed holds the edges whose evidence was not enough.
	passed []edge
	// posture is the highest along the trail.
	posture posture
	// closer is the thread whose edge closes the cycle in which the trail ends, and back where that edge leads; nil without a cycle.
	closer, back *thread
	// done is false while the trail is being worked out. An edge to such a thread closes a cycle.
	done bool
}

// trace works out the trail from t, once. It tries the sources of edges in turn, the firmest first.
func (g *graph) trace(t *thread) *trail {
	if t.trail != nil {
		return t.trail
	}
	t.trail = &trail{posture: t.posture}
	for edges := range g.edges(t) {
		if g.choose(t, edges) {
			break
		}
	}
	t.trail.done = true
	return t.trail
}

// An option is an edge with what lies down it.
type option struct {
	edge
	posture      posture
	closer, back *thread
}

// choose takes the edge whose trail shows the most, of those that show enough.
func (g *graph) choose(t *thread, edges []edge) bool {
	var options []option
	for _, e := range edges {
		if !e.read() && !t.mayWaitFor(e.to) {
			continue
		}
		if o, enough := g.weigh(t, e); enough {
			options = append(options, o)
		} else {
			t.trail.passed = append(t.trail.passed, e)
		}
	}
	if len(options) == 0 {
		return false
	}
	// Whoever awaits t's result could often wake it too. That is no deadlock while a thread that is free to move can do so.
	awaitsUs := func(o option) bool { return !o.read() && o.closer == t && o.to.traits().forResult }
	explainsWait := func(o option) bool { return !awaitsUs(o) && o.posture >= paused }
	if slices.ContainsFunc(options, explainsWait) {
		options = slices.DeleteFunc(options, awaitsUs)
	}
	order := func(a, b option) int {
		return cmp.Or(cmp.Compare(b.posture, a.posture), compareBool(b.closer == t, a.closer == t))
	}
	slices.SortStableFunc(options, order)
	best := options[0]
	// Of several threads that are blocked behind t, only one can hold its lock. The others are victims.
	rivals := func(o option) bool { return order(o, best) == 0 && o.to.Group != best.to.Group }
	if best.weak() && best.comesBack() && best.closer != t && t.traits().exclusive && slices.ContainsFunc(options, rivals) {
		for _, o := range options {
			t.trail.passed = append(t.trail.passed, o.edge)
		}
		return true
	}
	t.trail.edge, t.trail.closer, t.trail.back, t.trail.posture = best.edge, best.closer, best.back, max(t.posture, best.posture)
	return true
}

// mayWaitFor rules out the threads that no inferred edge leads to.
func (t *thread) mayWaitFor(other *thread) bool {
	return other != t && !t.sharesResource(other) && other.state != idle && !other.runsOtherTest() && !other.isRustHarness()
}

// sharesResource reports whether the two wait for the same thing in the same way.
func (t *thread) sharesResource(other *thread) bool {
	return other.process == t.process && t.wait.Address != 0 && other.wait.Address == t.wait.Address && other.wait.Kind == t.wait.Kind
}

// weigh follows an edge, and says whether its evidence is enough for what it finds.
func (g *graph) weigh(t *thread, e edge) (o option, enough bool) {
	o.edge = e
	if e.to.posture == resting && e.least > resting {
		// A lone thread that could wake t, and that waits in turn, may be part of a cycle. An idle pool is not, nor a loop at its select.
		isBackgroundLoop := e.to.selects() && e.to != e.to.process.lead
		idles := e.to.wait.ForWork || isBackgroundLoop
		lone := e.evidence == report.EvidenceWakes && e.to.alike == 1 && !idles
		if !lone && len(e.to.wait.Processes) == 0 && !e.to.delegates() {
			return o, false
		}
	}
	if down := g.trace(e.to); down.done {
		o.posture, o.closer, o.back = down.posture, down.closer, down.back
	} else if o.posture, o.closer, o.back = t.posture, t, e.to; t.posture >= engaged {
		o.posture = stuck
	}
	if e.weak() && o.comesBack() && !t.closesCycleWith(o) {
		return o, false
	}
	wakerIsInCycle := o.closer != nil && e.evidence == report.EvidenceWakes
	return o, o.posture >= e.least || wakerIsInCycle
}

// comesBack reports whether the option leads back into the trail that is being worked out.
func (o option) comesBack() bool { return o.back != nil && !o.back.trail.done }

// closesCycleWith reports whether weak evidence is enough for t's part in a deadlock.
// As a rule it is not: whoever hands out a resource still refers to it, and workers wait for their parent.
func (t *thread) closesCycleWith(o option) bool {
	switch {
	case t.traits().exclusive:
		return o.to.traits().exclusive
	case o.closer == t:
		return false
	}
	blockedByUs := o.closer.traits().exclusive || o.closer.wait.Kind == report.WaitPipeWrite || o.closer.wait.Sending
	if blockedByUs && o.evidence != report.EvidenceRefers {
		return true
	}
	owesResult := t.traits().forResult && o.closer.posture >= engaged
	return owesResult || t.awaitsScope()
}

// delegates reports whether t only stands for other threads, as a framework's main loop does.
func (t *thread) delegates() bool { return t == t.process.lead && !t.stack.ownCode }

// runsOtherTest reports whether t is a Go test that only runs beside the one that passed its limit.
func (t *thread) runsOtherTest() bool {
	lead := t.process.lead
	if !lead.RunsTest || t == lead || t.Goroutine == 0 {
		return false
	}
	return !lead.awaitsSubtests() && t.calls("testing.tRunner")
}

// follow returns the threads along the trail from start. If it ends in a cycle, that is path[loop:]; otherwise loop is -1.
func (g *graph) follow(start *thread) (path []*thread, loop int) {
	position := map[*thread]int{}
	for at := start; at != nil; at = g.trace(at).to {
		if i, seen := position[at]; seen {
			return path, i
		}
		position[at] = len(path)
		path = append(path, at)
	}
	return path, -1
}

// waitsForOutside reports whether t's wait is for something that its own process does not provide.
func (t *thread) waitsForOutside() bool {
	known := t.traits()
	return known.posture >= paused && !known.inMemory && !t.talksToItself() && !t.callsManager()
}

// stuckBeside returns a thread that is stuck for its own reasons, in t's process or below it, where t's trail ends for want of a link.
func (g *graph) stuckBeside(t *thread) *thread {
	hasOwnReason := t.waitsForOutside() && !t.wait.Listening // its client may be a thread beside it
	if t.posture == stuck || hasOwnReason || len(t.wait.Outsiders) > 0 {
		return nil
	}
	below := map[*process]bool{t.process: true}
	for _, p := range g.processes {
		below[p] = below[p] || below[p.parent]
	}
	for _, other := range g.findStuck() {
		// A thread may well compute while another waits for the GPU.
		overlaps := t.state == busy && other.state == waitsForGPU
		if below[other.process] && !overlaps && !other.runsOtherTest() {
			return other
		}
	}
	return nil
}

// findStuck returns the threads whose own posture is stuck, and one thread of each cycle of engaged ones.
func (g *graph) findStuck() []*thread {
	if g.searched {
		return g.stuckEnds
	}
	g.searched = true
	starts := slices.DeleteFunc(slices.Clone(g.threads), func(t *thread) bool { return t.posture != engaged && t.posture != stuck })
	slices.SortFunc(starts, compareThreads)
	visited := map[*thread]int{}
	for i, start := range starts {
		if start.posture == stuck {
			g.stuckEnds = append(g.stuckEnds, start)
			continue
		}
		at := start
		for ; at != nil && at.posture == engaged && visited[at] == 0; at = g.trace(at).to {
			visited[at] = i + 1
		}
		if at != nil && visited[at] == i+1 {
			g.stuckEnds = append(g.stuckEnds, at)
		}
	}
	return g.stuckEnds
}

// entry returns the thread from which the whole tree is traced.
func (g *graph) entry() *thread {
	if root := g.byPID[g.report.PID]; root != nil && root.lead != nil {
		return root.lead
	}
	var best *thread
	for _, p := range g.processes {
		orphan := p.parent == nil || p.parent.lead == nil
		if p.lead == nil || !orphan {
			continue
		}
		if g.trace(p.lead); best == nil || p.lead.trail.posture > best.trail.posture {
			best = p.lead
		}
	}
	return best
}
