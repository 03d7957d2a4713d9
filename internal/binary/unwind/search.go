package unwind

import "errors"

const (
	// maxSearch is the size of the largest frame that a search can cross.
	maxSearch = 2 << 20
	// bytesPerEffort of stack cost about as much to search as an instruction to trace.
	bytesPerEffort = 64
	// A candidate that leads through trialFrames frames is taken to be right.
	trialFrames   = 64
	maxCandidates = 32
)

// A search looks up the stack for a frame's return address. Those that earlier
// calls left there are told apart by what their calls lead to.
type search struct {
	*walker
	regs  *Regs
	place *site
	// layout says where the frame saves registers, if that is known.
	layout *row
	// lost says that the return address is in an unknown register, so only the caller's can be found.
	lost bool
	// least is how much of the frame is known to lie below the return address.
	least uint64
}

func (w *walker) search(regs *Regs, place *site, own approach) (step, error) {
	s := search{walker: w, regs: regs, place: place, layout: place.row}
	if own.row != nil && !regs.roughSP {
		if s.layout == nil {
			s.layout = own.row
		}
		if w.pushed != 0 && !own.fixed && own.row.cfa.offset > 0 {
			s.least = uint64(own.row.cfa.offset - w.pushed)
		}
	}
	from := regs.SP() + s.least
	if s.layout != nil && s.layout.regs[s.layout.link].kind != ruleSaved {
		s.lost = s.layout.regs[s.layout.link].kind != ruleSavedAt
		s.layout = nil
	}
	stack, ok := w.space.Find(from)
	if !ok {
		// After an overflow the stack pointer is just below the stack.
		stack.End = from + maxSearch
	}
	likely, possible, err := s.collect(from, min(stack.End, from+maxSearch))
	for _, caller := range append(likely, possible...) {
		if w.trying || s.leadsOut(caller) {
			return step{caller: caller, guessed: true, skipped: s.lost}, nil
		}
	}
	switch {
	case len(likely) > 0:
		return step{caller: likely[0], guessed: true, skipped: s.lost}, nil
	case err != nil:
		return step{}, err
	case place.row != nil:
		return step{}, errors.New("the frame pointer is not known, and a search of the stack found no caller")
	case len(possible) == 0 && stack.End-from <= maxSearch && w.effort > 0:
		return step{}, errOutermost
	}
	return step{}, errors.New("the code has no unwind tables, and a search of the stack found no caller")
}

// collect returns the callers whose calls lead to this frame, and those whose calls cannot be followed.
func (s *search) collect(from, to uint64) (likely, possible []Regs, err error) {
	fp, hasFP := s.regs.get(s.fp)
	for slot := (from + 7) &^ 7; slot < to && s.effort > 0 && len(likely) < maxCandidates; slot += 8 {
		if slot%bytesPerEffort == 0 {
			s.effort--
		}
		pc, err := s.mem.Uint64(slot)
		if err != nil {
			return likely, possible, err
		}
		if pc &= s.addressMask; !s.isCode(pc) || !s.mayReturnTo(pc) {
			continue
		}
		var way approach
		call, _ := s.callBefore(pc)
		if entry := s.callee(call); entry != 0 && s.lost {
			way = s.approachThroughCall(entry)
		} else if entry != 0 {
			way = s.approach(entry, s.regs)
		}
		if way.row == nil && s.isOwn(pc) {
			// An earlier call from this very frame left that, and all below it; the frame's fixed part is above.
			slot, possible = slot+s.least, nil
			continue
		}
		caller, ok := s.callerAt(slot, way)
		switch exact := way.fixed && !s.regs.roughSP; {
		case !ok, way.row == nil && way.complete:
		case exact && caller.SP() == s.regs.SP()+uint64(way.row.cfa.offset):
			return []Regs{caller}, nil, nil
		case exact:
		case way.row != nil:
			likely = append(likely, caller)
		case hasFP && slot == fp+8:
			// What lies below the frame pointer is either this frame's, or a frame without one.
			return likely, append([]Regs{caller}, possible...), nil
		case len(possible) < maxCandidates && (caller.roughSP || caller.SP()%16 == 0):
			possible = append(possible, caller)
		}
	}
	return likely, possible, nil
}

func (s *search) isOwn(returnAddress uint64) bool {
	return returnAddress-1-(s.regs.pc-s.place.before) < s.place.before+s.place.after
}

// approachThroughCall asks whether the function at entry calls one that leads to this frame.
func (s *search) approachThroughCall(entry uint64) (way approach) {
	var calls []instruction
	way.complete, _ = s.trace(entry, func(_ *path, in instruction) {
		if in.flow == flowCall {
			calls = append(calls, in)
		}
	})
	for _, call := range calls {
		callee := s.callee(call)
		if callee == 0 || s.effort <= 0 {
			way.complete = false
		} else if s.approach(callee, s.regs).row != nil {
			return approach{row: s.entryRow()}
		}
	}
	return way
}

// callerAt returns the caller's registers, supposing that slot holds the return address.
func (s *search) callerAt(slot uint64, way approach) (Regs, bool) {
	layout := s.layout
	if layout == nil && way.row != nil && way.row.regs[s.link].kind == ruleSaved {
		layout = way.row
	}
	if layout != nil {
		caller, err := s.restore(s.regs, layout, slot-uint64(layout.regs[layout.link].offset))
		return caller, err == nil
	}
	pc, _ := s.mem.Uint64(slot)
	caller := s.bare(slot+8, pc&s.addressMask).AfterCall()
	// A frame record has the caller's frame pointer just below the return address.
	saved, err := s.mem.Uint64(slot - 8)
	fp, hasFP := s.regs.get(s.fp)
	isFrameRecord := hasFP && fp == slot-8
	if s.pushed == 0 || isFrameRecord {
		caller.set(s.fp, saved)
	}
	// On arm64 it is at the bottom of a frame, and does not tell where the frame ends.
	caller.roughSP = s.pushed == 0
	if !caller.roughSP {
		return caller, true
	}
	chainGoesOn := saved == 0 || saved-slot < maxSearch
	return caller, err == nil && chainGoesOn
}

// leadsOut reports whether unwinding on from a candidate reaches the outermost frame.
func (s *search) leadsOut(caller Regs) bool {
	s.trying = true
	defer func() { s.trying = false }()
	sound := true
	err := s.walk(caller, trialFrames, func(f Frame) {
		s.effort--
		if sound && f.Return {
			sound = s.mayReturnTo(f.PC) || s.siteOf(&Regs{pc: f.PC, returned: true}).outermost
		}
	})
	gotFarEnough := err == nil || errors.Is(err, errTooDeep)
	return sound && gotFarEnough
}
