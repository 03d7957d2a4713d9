package diagnose

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// A trail leads from a thread to the one that its wait comes down to.
type trail struct {
	// next is the thread that this one waits for; nil at the end.
	next *thread
	// guessed says that nothing but next's own state points at it.
	guessed bool
	end     *thread
	// cycle says that the trail comes back to end.
	cycle bool
	done  bool
}

// trace returns the trail from t. Known waits are followed in a loop, as a chain may be as long as the tree is large.
func (g *graph) trace(t *thread) *trail {
	var chain []*thread
	for at := t; at != nil && at.trail == nil; at = at.trail.next {
		at.trail = &trail{}
		chain = append(chain, at)
		at.trail.next = g.awaited(at)
		// A lock's holder is the end of its chain, whatever else goes on.
		if holdsLock := len(chain) > 1 && chain[len(chain)-2].wait.Kind == report.WaitLock; at.trail.next == nil && (!holdsLock || at.follows()) {
			at.trail.next, at.trail.guessed = g.guess(at), true
		}
	}
	for _, at := range slices.Backward(chain) {
		switch next := at.trail.next; {
		case next == nil:
			at.trail.end = at
		case next.trail.done:
			at.trail.end, at.trail.cycle = next.trail.end, next.trail.cycle
		default:
			at.trail.end, at.trail.cycle = next, true
		}
		at.trail.done = true
	}
	return t.trail
}

// awaited returns the thread at the other end of t's wait, if that is known.
func (g *graph) awaited(t *thread) *thread {
	if t.state > polling || t.state == idle {
		return nil
	}
	if holder := g.byTID[t.wait.Holder]; holder != nil {
		if t.wait.Kind == report.WaitGIL && holder.state == polling {
			return nil // it is about to let go
		}
		return holder
	}
	var leads []*thread
	own := false
	for _, pid := range t.wait.Processes {
		if p := g.byPID[pid]; p == t.process {
			own = true
		} else if p != nil && p.lead != nil && !t.restarts(p) {
			leads = append(leads, p.lead)
		}
	}
	// A shell waits for the child that it started last; the others are in the background.
	slices.SortStableFunc(leads, func(a, b *thread) int {
		return cmp.Or(cmp.Compare(a.process.Age, b.process.Age), cmp.Compare(b.TID, a.TID))
	})
	if best, _ := g.best(t, leads, true); best != nil {
		return best
	}
	if own && len(t.wait.Outsiders) == 0 && !t.wait.Timed && t.wait.Kind != report.WaitStdin && len(t.process.members) == 1 {
		return t
	}
	return nil
}

// restarts reports whether p is only the latest of the short-lived children that t starts in a loop.
func (t *thread) restarts(p *process) bool {
	a, nap := t.Activity, p.lead.wait
	// It may also be caught between two waits, as it starts the next one.
	if t.wait.Kind != report.WaitChild && t.wait.Kind != "" || a.Wakeups == 0 || p.Age > a.Window || len(p.members) > 1 {
		return false
	}
	if nap.Kind == report.WaitSleep && nap.Length > 0 {
		return nap.Length <= 2*a.Window
	}
	return t.state >= polling && p.lead.Activity.Window == 0
}

// best returns the candidate whose trail ends at the best explanation. One that
// leads back to a thread under way counts only if the wait for it is known.
func (g *graph) best(from *thread, candidates []*thread, known bool) (best *thread, bestScore int) {
	bestScore = -1
	for _, c := range candidates[:min(len(candidates), tried)] {
		if c == from || !known && g.leadsBack(c) {
			continue
		}
		// A trail that comes back is a deadlock, unless it is that of a worker which waits for work.
		score := stuckScore
		if kind := c.wait.Kind; kind == report.WaitPipeRead || kind == report.WaitSocket || kind == report.WaitPoll {
			score = poolScore
		}
		if c.trail == nil && len(candidates) == 1 && known {
			return c, score // no choice, so let the caller's loop go on
		}
		if c.trail == nil || c.trail.done {
			if trail := g.trace(c); !trail.cycle {
				score = trail.end.score()
			}
		}
		if !known && c.process == from.process && len(c.wait.Processes) > 0 && c.trail.end.process != c.process {
			score += childBonus
		}
		if score > bestScore {
			best, bestScore = c, score
		}
	}
	return best, bestScore
}

// leadsBack reports whether the locks and joins from t end at a thread whose trail is being worked out.
func (g *graph) leadsBack(t *thread) bool {
	for range tried {
		if t.trail != nil {
			return !t.trail.done || !t.trail.end.trail.done
		}
		if t = g.byTID[t.wait.Holder]; t == nil {
			break
		}
	}
	return false
}

// guess returns the thread that t most plausibly waits for, if one explains the hang better than t.
func (g *graph) guess(t *thread) *thread {
	const never = stoppedScore + childBonus + 1
	sibling, child := never, never // the scores that these must reach
	switch kind := t.wait.Kind; {
	case t.state > polling, t.wait.Lost != "", len(t.wait.Outsiders) > 0:
	case t.follows():
		sibling, child = followerScore, lockScore
	case kind == report.WaitLock:
		if sibling = parkedScore; t.process.locksCross() || t.reenters() {
			sibling = never
		}
	case kind == report.WaitEvent:
		sibling, child = lockScore, busyScore
	case kind == report.WaitPipeRead && len(t.wait.Processes) > 0: // its own process has the other end
		sibling = lockScore
	case kind == report.WaitSignal && t == t.process.lead:
		sibling, child = pollingScore, lockScore
	case t == t.process.lead && (kind == report.WaitSleep || kind == report.WaitPoll || kind == "" || t.listens()):
		sibling, child = stuckScore, stuckScore
	}
	if child != never && t.supervises() {
		child = followerScore
	}
	var best *thread
	bestScore := 0
	if sibling != never {
		candidates := slices.DeleteFunc(slices.Clone(t.process.candidates()), func(c *thread) bool {
			sameQueue := c.wait.Kind == t.wait.Kind && c.wait.Object == t.wait.Object && c.wait.Holder == 0 && t.wait.Object != "" && (t.TID != 0 || !t.follows())
			passesOn := c.follows() && (!c.hasUser() || c.Group == t.Group) && c.wait.Holder == 0 && len(c.wait.Processes) == 0
			// Most programs have a thread that ticks, and it is seldom what a lock or a whole pool waits for.
			return sameQueue || passesOn || c.state == polling && (t.wait.Kind == report.WaitLock || t.wait.Kind == report.WaitEvent && t.alike > 1)
		})
		if c, score := g.best(t, candidates, false); score >= sibling {
			best, bestScore = c, score
		}
	}
	if child != never {
		var leads []*thread
		for _, p := range slices.Backward(t.process.children) {
			if p.lead != nil && !t.restarts(p) {
				leads = append(leads, p.lead)
			}
		}
		slices.SortStableFunc(leads, func(a, b *thread) int { return b.score() - a.score() })
		if c, score := g.best(t, leads, false); score >= child && score >= bestScore {
			best = c
		}
	}
	return best
}

// candidates returns the few members most worth a look, one for each stack.
func (p *process) candidates() []*thread {
	if p.ranked == nil {
		seen := map[int]bool{}
		for _, t := range p.members {
			if !seen[t.Group] && t.state != idle && !t.runsOtherTest() {
				seen[t.Group], p.ranked = true, append(p.ranked, t)
			}
		}
		promise := func(t *thread) int {
			if t.wait.Holder != 0 || len(t.wait.Processes) > 0 {
				return max(t.score(), lockScore)
			}
			return t.score()
		}
		slices.SortStableFunc(p.ranked, func(a, b *thread) int {
			// Background threads are started first, and the work that is waited for last.
			return cmp.Or(promise(b)-promise(a), compareBool(b.hasUser(), a.hasUser()), b.TID-a.TID, b.Goroutine-a.Goroutine)
		})
		p.ranked = p.ranked[:min(len(p.ranked), tried)]
	}
	return p.ranked
}

// runsOtherTest reports whether t is a Go test that only runs beside the one that passed its limit.
func (t *thread) runsOtherTest() bool {
	lead := t.process.lead
	if !lead.RunsTest || t == lead || t.Goroutine == 0 {
		return false
	}
	awaitsSubtests := !lead.hasUser() || lead.calls("testing.(*T).Run") && lead.follows()
	return !awaitsSubtests && t.calls("testing.tRunner")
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

// locksCross reports whether threads of p wait for different locks that name no owner.
func (p *process) locksCross() bool {
	if p.crossed == nil {
		p.crossed = new(p.findCrossing())
	}
	return *p.crossed
}

func (p *process) findCrossing() bool {
	calm := p.isCalm(nil)
	var first *thread
	for _, t := range p.members {
		if t.wait.Kind == report.WaitLock && t.wait.Holder == 0 && t.state == asleep {
			// Go's and Python's locks have no name, so there the place stands in for it.
			nameless := t.Wait == nil || t.TID == 0 || t.Wait.Kind != report.WaitLock
			if first != nil && (t.wait.Object != first.wait.Object || nameless && t.Group != first.Group && calm) {
				return true
			}
			first = t
		}
	}
	return false
}

// entry returns the thread from which the whole tree is traced.
func (g *graph) entry() *thread {
	if root := g.byPID[g.report.PID]; root != nil && root.lead != nil {
		return root.lead
	}
	var leads []*thread
	for _, p := range g.processes {
		if p.lead != nil && (p.parent == nil || p.parent.lead == nil) {
			leads = append(leads, p.lead)
		}
	}
	best, _ := g.best(nil, leads, true)
	return best
}
