package goroutine

import (
	"slices"
	"strings"
)

// A frameView is one frame of a goroutine that is examined.
type frameView struct {
	*facts
	pc    uint64
	words []uint64
	// waits marks the frame whose call is the goroutine's wait.
	waits bool
}

// examine offers a goroutine for every wait that it may be able to end.
func (l *linker) examine(g *G) {
	// A writer that waits for the readers to leave already keeps out all others.
	for _, n := range g.needs {
		if n.ends == actReadUnlock {
			l.add(g, need{n.addr, actUnlock}, exact)
		}
	}
	var steps []step
	var inner []*facts
	var words, loads []uint64
	first := l.runtimeDepth(g)
	for i := first; i < min(len(g.Frames), first+maxLinkedFrames); i++ {
		f := frameView{facts: l.factsAt(g.Frames[i].PC - 1), pc: g.Frames[i].PC, waits: i == first && len(g.needs) > 0}
		if inRuntime(f.name) || strings.HasPrefix(f.name, "testing.") {
			continue
		}
		f.words = l.frameWords(g, i)
		l.budget -= len(f.words)
		if f.name == "sync.(*Once).doSlow" {
			l.offerOnce(g, f)
		}
		deferred, explained := l.deferredCalls(g, f)
		l.offerLocks(g, f, actLock, actUnlock, explained[actUnlock])
		l.offerLocks(g, f, actReadLock, actReadUnlock, explained[actReadUnlock])
		// The call that it is parked in does nothing for others, and an inner frame has spoken for its own function.
		pending := slices.DeleteFunc(slices.Clone(l.futureSteps(f.facts)), func(s step) bool {
			return s.pc == f.pc || l.hasCountedOff(f, s) || slices.Contains(inner, s.in)
		})
		inner = append(inner, f.facts)
		loads = append(loads, f.loads...)
		steps, words = slices.Concat(steps, deferred, pending), append(words, f.words...)
		for _, s := range f.steps {
			if s.last && s.action != actReceive && s.pc != f.pc && l.isFirstFunction(g, i) {
				deferred = append(deferred, s)
			}
		}
		l.noteDebts(g, deferred, f)
	}
	l.eachTarget(steps, words, loads, func(addr uint64, actions action, near nearness) { l.offer(g, addr, actions, near) })
	l.offerPipes(g, words)
	l.offerSockets(g, words)
}

// hasCountedOff reports whether a step is a wait group's Done that a frame has passed, as in one that says "I have started".
func (l *linker) hasCountedOff(f frameView, s step) bool {
	if s.action != actDone || s.in != f.facts {
		return false
	}
	return slices.Compare(s.lines, l.linesAt(f.pc-1)) < 0
}

// isFirstFunction reports whether a frame is that of the function which a go statement names.
func (l *linker) isFirstFunction(g *G, i int) bool {
	const underneath = 2 // goexit, and a wrapper that holds the arguments
	switch len(g.Frames) - 1 - i {
	case underneath - 1:
		return true
	case underneath:
		return strings.Contains(g.Start, ".gowrap")
	}
	return false
}

// noteDebts records the resources on which a goroutine will announce that it has finished.
func (l *linker) noteDebts(g *G, closing []step, f frameView) {
	closing = slices.DeleteFunc(closing, func(s step) bool {
		if s.action == actReceive { // it gives back a slot, which a frame that waits has yet to get
			return f.waits
		}
		return s.action != actSend && s.action != actDone
	})
	l.eachTarget(closing, f.words, f.loads, func(addr uint64, actions action, _ nearness) { l.debts[debt{g, addr}] |= actions })
	for _, s := range closing {
		if g.Wait == nil && len(l.closers[g.Creator]) < maxReleasers {
			l.closers[g.Creator] = append(l.closers[g.Creator], closer{g, s.action})
		}
	}
}

func (l *linker) offerOnce(g *G, f frameView) {
	for _, word := range f.words {
		if ends, wanted := l.wanted[word]; wanted && ends == 0 {
			l.add(g, need{addr: word}, exact)
		}
	}
}

// deferredCalls finds the closures that defer statements have left in a frame. That of a plain
// call, such as mu.Unlock(), holds the operand, and is offered and counted. Of others it returns the steps.
func (l *linker) deferredCalls(g *G, f frameView) (steps []step, explained map[action]int) {
	for i, word := range f.words {
		if word < lowestAddress || !l.isEntry(word) {
			continue
		}
		closure := l.factsAt(word)
		if i+1 == len(f.words) || !l.wrapsCall(closure, f.words[i+1]) {
			steps = append(steps, l.futureSteps(closure)...)
			continue
		}
		act := closure.steps[0].action
		// The slot keeps an earlier call's closure until the defer statement is reached.
		if act&(actUnlock|actReadUnlock) != 0 && l.liesAhead(closure.steps[0], f) {
			continue
		}
		if explained == nil {
			explained = map[action]int{}
		}
		explained[act]++
		l.offer(g, f.words[i+1], act, exact)
		l.debts[debt{g, f.words[i+1]}] |= act & (actSend | actDone)
	}
	return steps, explained
}

// liesAhead reports whether a frame has yet to reach the line of a deferred step. On that very line, it has unless it waits there.
func (l *linker) liesAhead(s step, f frameView) bool {
	at := l.linesAt(f.pc - 1)
	if len(at) == 0 || len(s.lines) == 0 {
		return false
	}
	if s.lines[0] == at[0] {
		return f.waits
	}
	return s.lines[0] > at[0]
}

// wrapsCall reports whether a closure only makes one call, on the first word that it has captured.
// Go 1.21 names the closures that the compiler makes like any other.
func (l *linker) wrapsCall(closure *facts, captured uint64) bool {
	if len(closure.steps) != 1 {
		return false
	}
	byCompiler := strings.Contains(closure.name, ".deferwrap")
	return byCompiler || l.wanted[captured]&closure.steps[0].action != 0
}

// offerLocks offers the locks that a frame has taken and not released, apart from so many that its deferred calls explain.
func (l *linker) offerLocks(g *G, f frameView, lock, unlock action, explained int) {
	if len(f.steps) == 0 {
		return
	}
	at := l.linesAt(f.pc - 1)
	for _, s := range f.steps {
		for _, global := range s.globals {
			named := func(s step) bool { return slices.Contains(s.globals, global) }
			if s.action == lock && l.wanted[global] != 0 && len(f.openSections(at, lock, unlock, named)) > 0 {
				l.offer(g, global, unlock, exact)
			}
		}
	}
	open := f.openSections(at, lock, unlock, func(step) bool { return true })
	open = slices.DeleteFunc(open, func(s step) bool { return slices.ContainsFunc(s.globals, l.isGlobalLock) })
	if len(open) <= explained {
		return
	}
	words := slices.Clip(f.words)
	for _, global := range f.globals {
		words = append(words, l.word(global))
	}
	for _, word := range words {
		for _, r := range l.reach(word, 1) {
			if f.waits && g.needs[0].addr == r.addr {
				r.nearness = ownFrame
			}
			l.offer(g, r.addr, unlock, r.nearness)
		}
	}
}

// isGlobalLock tells the address of a lock from that of a pointer to the object that has it.
func (l *linker) isGlobalLock(addr uint64) bool {
	_, mapped := l.space.Find(addr)
	return mapped && l.objectAt(l.word(addr)).size == 0
}

// futureSteps returns what a function and those that it calls do to channels, wait groups and conditions.
func (l *linker) futureSteps(f *facts) []step {
	steps, known := l.future[f]
	if known {
		return steps
	}
	level, seen := []*facts{f}, map[*facts]bool{f: true}
	for depth := 0; len(level) > 0; depth++ {
		var next []*facts
		for _, caller := range level {
			steps = append(steps, caller.steps...)
			for _, entry := range caller.callees {
				if depth == maxCallDepth || len(seen) > maxCallees {
					break
				}
				if callee := l.factsAt(entry); !seen[callee] && !strings.HasPrefix(callee.name, "testing.") {
					seen[callee], next = true, append(next, callee)
				}
			}
		}
		level = next
	}
	steps = slices.DeleteFunc(steps, func(s step) bool { return s.action&(actSend|actReceive|actDone|actSignal) == 0 })
	l.future[f] = steps
	return steps
}

// eachTarget visits the resources that some words lead to, with what the steps may do to each.
// loads are the offsets at which the frames' own functions read.
func (l *linker) eachTarget(steps []step, words, loads []uint64, visit func(addr uint64, actions action, near nearness)) {
	for _, private := range []bool{false, true} {
		own := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return inLibrary(s.in.name) != private })
		l.eachTargetOf(own, slices.Clip(words), loads, func(addr uint64, actions action, near nearness) {
			if l.private[addr] == private {
				visit(addr, actions, near)
			}
		})
	}
}

func (l *linker) eachTargetOf(steps []step, words, loads []uint64, visit func(addr uint64, actions action, near nearness)) {
	if len(steps) == 0 {
		return
	}
	var possible action
	byField, loaded := map[uint64]action{}, map[uint64]bool{}
	for _, offset := range loads {
		loaded[offset] = true
	}
	for _, s := range steps {
		possible |= s.action
		l.budget -= len(s.fields) + len(s.globals) + len(s.in.loads)
		for _, field := range s.fields {
			byField[field] |= s.action
		}
		for _, offset := range s.in.loads {
			loaded[offset] = true
		}
		for _, global := range s.globals {
			visit(global, s.action, exact)
			visit(l.word(global), s.action, exact)
			if l.objectAt(l.word(global)).size > 0 {
				words = append(words, l.word(global))
			}
		}
	}
	for _, word := range words {
		for _, r := range l.reach(word, 2) {
			// Every method of a type can reach all its channels, but each uses only some.
			switch {
			case r.far && !loaded[r.via]:
			case r.nearness == indirect:
				visit(r.addr, possible&^(actSend|actReceive)|byField[r.field], r.nearness)
			default:
				visit(r.addr, possible, r.nearness)
			}
		}
	}
}
