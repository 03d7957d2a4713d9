package unwind

// maxTraced bounds the instructions that one trace visits.
const maxTraced = 1 << 13

// A symbolic value is a register as it was at the start of a trace, plus an
// offset; or what the stack held there. The zero value is unknown.
type symbolic struct {
	known, loaded bool
	reg           int
	offset        int64
}

func (s symbolic) plus(n int64) symbolic {
	if !s.known || s.loaded {
		return symbolic{}
	}
	s.offset += n
	return s
}

// A tracked register is followed into the stack and back.
type tracked struct{ now, savedAt, saved symbolic }

func (t *tracked) apply(move transfer, sp symbolic) {
	switch at := sp.plus(move.offset); {
	case move.save && !t.savedAt.known:
		t.savedAt, t.saved = at, t.now
	case move.load && at.known && at == t.savedAt:
		t.now, t.savedAt = t.saved, symbolic{}
	case move.load:
		t.now = at
		t.now.loaded = true
	}
}

// A path is the state of the stack along one way through a function.
type path struct {
	pc       uint64
	sp       symbolic
	fp, link tracked
	// spAtCall is the stack pointer at the last call.
	spAtCall symbolic
}

// strayed reports whether the path has run past a call that never returns, into another function.
func (p *path) strayed(in instruction) bool {
	// A function keeps the stack aligned for its calls, and saves the link register before the first.
	misaligned := p.sp.known && p.spAtCall.known && p.sp.reg == p.spAtCall.reg && (p.sp.offset-p.spAtCall.offset)%16 != 0
	callsMisaligned := in.flow == flowCall && misaligned
	savesLostLink := in.link.save && in.fp.save && !p.link.now.known
	return callsMisaligned || savesLostLink
}

func (p *path) apply(in instruction) {
	if in.spFromFP {
		p.sp = p.fp.now
	}
	p.sp = p.sp.plus(in.before)
	p.fp.apply(in.fp, p.sp)
	p.link.apply(in.link, p.sp)
	if p.sp = p.sp.plus(in.after); in.fpFromSP {
		p.fp.now = p.sp.plus(in.fpOffset)
	}
	if in.flow == flowCall {
		p.link.now, p.spAtCall = symbolic{}, p.sp
	}
	if in.dynamic {
		p.sp = symbolic{}
	}
}

// trace follows the code from pc, stepping over calls, and shows visit each
// instruction once with the state before it. It reports whether it saw every
// way, and whether two ways met with different stack pointers.
func (w *walker) trace(pc uint64, visit func(*path, instruction)) (complete, uneven bool) {
	start := func(reg int) symbolic { return symbolic{known: true, reg: reg} }
	pending := []path{{pc: pc, sp: start(w.sp), fp: tracked{now: start(w.fp)}, link: tracked{now: start(w.link)}}}
	seen := map[uint64]symbolic{}
	for complete = true; len(pending) > 0; {
		p := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if sp, ok := seen[p.pc]; ok {
			uneven = uneven || sp != p.sp
			continue
		}
		if seen[p.pc] = p.sp; len(seen) > maxTraced {
			return false, uneven
		}
		in := w.instructionAt(p.pc)
		if p.strayed(in) {
			delete(seen, p.pc)
			continue
		}
		visit(&p, in)
		p.apply(in)
		next := p
		next.pc += uint64(in.size)
		p.pc = in.target
		switch {
		case in.size == 0, in.flow == flowJump && in.target == 0:
			complete = false
		case in.flow == flowJump:
			pending = append(pending, p)
		case in.flow == flowBranch:
			pending = append(pending, p, next)
		case in.flow == flowOn, in.flow == flowCall && !w.endsFunction(next.pc):
			pending = append(pending, next)
		}
	}
	return complete, uneven
}

// endsFunction reports whether the call before pc is known to be its function's last instruction.
func (w *walker) endsFunction(pc uint64) bool {
	m := w.moduleAt(pc - 1)
	if m == nil {
		return false
	}
	f, ok := findFDE(m, pc-1-m.Bias)
	return ok && f.end == pc-m.Bias
}

// epilogues returns a row for each way in which the code at pc goes on to return.
func (w *walker) epilogues(pc uint64) []*row {
	find := func() (rows []*row) {
		const enough = 8
		w.trace(pc, func(p *path, in instruction) {
			isTailCall := in.flow == flowJump && in.slot != 0
			leaves := in.flow == flowReturn || isTailCall
			if leaves && p.sp.known && len(rows) < enough {
				rows = append(rows, w.rowAtReturn(p))
			}
		})
		return rows
	}
	if m := w.moduleAt(pc); m != nil {
		return remember(m, pc-m.Bias, find)
	}
	return find()
}

func (w *walker) rowAtReturn(p *path) *row {
	r := w.entryRow()
	r.cfa.reg, r.cfa.offset = p.sp.reg, p.sp.offset+w.pushed
	w.forgetPreserved(r)
	ruleFor := func(reg int, value symbolic) rule {
		switch {
		case value == symbolic{known: true, reg: reg}:
			return rule{kind: ruleSame}
		case value.known && value.loaded && value.reg == r.cfa.reg:
			return rule{kind: ruleSaved, offset: value.offset - r.cfa.offset}
		}
		return rule{kind: ruleUndefined}
	}
	if r.regs[w.fp] = ruleFor(w.fp, p.fp.now); w.pushed == 0 {
		r.regs[w.link] = ruleFor(w.link, p.link.now)
	}
	return r
}

// forgetPreserved marks as lost the registers that a trace does not follow.
func (w *walker) forgetPreserved(r *row) {
	for reg := range r.regs {
		if w.preserved>>reg&1 != 0 {
			r.regs[reg].kind = ruleUndefined
		}
	}
}

// An approach is what a function's code says about its frame at one pc.
type approach struct {
	// row is nil if no way leads to the pc.
	row *row
	// fixed says that the frame has the size that row gives. Otherwise it has at least that size.
	fixed bool
	// complete says that every way from the entry was followed.
	complete bool
}

// approach follows the function at entry to the instruction that regs are in.
func (w *walker) approach(entry uint64, regs *Regs) approach {
	find := func() (a approach) {
		var dynamic, uneven, branched bool
		var prologue path // up to the first jump or call
		a.complete, uneven = w.trace(entry, func(p *path, in instruction) {
			if !branched && p.sp.known {
				prologue = *p
			}
			branched = branched || in.flow != flowOn
			dynamic = dynamic || in.dynamic
			here := p.pc
			if regs.returned { // its pc lies after the call
				here += uint64(in.size)
			}
			if here == regs.pc {
				a.row, a.fixed = w.rowInBody(p), p.sp.known && p.sp.reg == w.sp
			}
		})
		// A switch's cases cannot be followed, but the function that holds the pc is known to lead there.
		if place := w.siteOf(regs); a.row == nil && place.before != 0 && entry == regs.pc-place.before {
			a.row = w.rowInBody(&prologue)
		}
		if a.fixed = a.fixed && !dynamic && !uneven; a.row != nil && !a.fixed {
			a.row.cfa.offset = w.pushed - prologue.sp.offset
		}
		return a
	}
	if m := w.moduleAt(regs.site()); m != nil && m == w.moduleAt(entry) {
		return remember(m, [3]uint64{entry - m.Bias, regs.pc - m.Bias, regs.site() - m.Bias}, find)
	}
	return find()
}

func (w *walker) rowInBody(p *path) *row {
	r := w.entryRow()
	r.cfa.offset -= p.sp.offset
	w.forgetPreserved(r)
	ruleFor := func(t tracked) rule {
		if !t.savedAt.known {
			return rule{kind: ruleSame}
		}
		return rule{kind: ruleSaved, offset: t.savedAt.offset - w.pushed}
	}
	if r.regs[w.fp] = ruleFor(p.fp); w.pushed == 0 {
		r.regs[w.link] = ruleFor(p.link)
	}
	return r
}
