package unwind

import (
	"bytes"
	"fmt"
)

// maxEffort bounds the guessing for one stack, in instructions decoded.
const maxEffort = 1 << 17

// guess finds the caller where the tables are missing or cannot be applied.
func (w *walker) guess(regs *Regs, place *site) (step, error) {
	if !w.isCode(regs.site()) {
		// A call through a bad pointer has made no frame yet.
		if caller, ok := w.tryRow(regs, w.entryRow()); ok {
			return step{caller: caller, guessed: true}, nil
		}
		return step{}, fmt.Errorf("the pc %#x is not in code", regs.pc)
	}
	if caller, ok := w.byEpilogue(regs, place); ok {
		return step{caller: caller, guessed: true}, nil
	}
	var own approach
	if entry := w.entryOf(regs, place); entry != 0 && w.effort > 0 {
		own = w.approach(entry, regs)
	}
	if own.fixed && !regs.roughSP {
		r := own.row
		if place.row != nil {
			r = place.row
		}
		caller, err := w.restore(regs, r, regs.SP()+uint64(own.row.cfa.offset))
		// Where tables and prologue agree, a bad address there is damage, not a cue to look elsewhere.
		agreed := place.row != nil && r.regs[w.fp].kind == ruleSaved && r.regs[w.fp].offset == own.row.regs[w.fp].offset
		if err == nil && (agreed || w.mayReturnTo(caller.pc)) {
			return step{caller: caller, guessed: true}, nil
		}
	}
	return w.search(regs, place, own)
}

// entryOf returns where the function starts or, in code without symbols, the nearest prologue; or 0.
func (w *walker) entryOf(regs *Regs, place *site) uint64 {
	const reach = 8 << 10
	if place.before+place.after != 0 {
		return regs.pc - place.before
	}
	mapping, _ := w.space.Find(regs.site())
	size := min(regs.pc-mapping.Start, reach)
	code := w.code(regs.pc-size, int(size))
	at := bytes.LastIndex(code[:min(len(code), int(size))], []byte(w.prologue))
	if at < w.prologueAt {
		return 0
	}
	return regs.pc - size + uint64(at-w.prologueAt)
}

func (w *walker) mayReturnTo(pc uint64) bool {
	if _, ok := w.callBefore(pc); ok {
		return true
	}
	return w.isCode(pc) && w.isSigreturn(pc)
}

func (w *walker) tryRow(regs *Regs, r *row) (Regs, bool) {
	caller, err := w.apply(regs, r)
	return caller, err == nil && caller.SP() >= regs.SP() && w.mayReturnTo(caller.pc)
}

// byEpilogue finds the caller as the function itself would, by running on to a return.
func (w *walker) byEpilogue(regs *Regs, place *site) (best Regs, found bool) {
	endsInCall := regs.returned && place.before != 0 && place.after == 0
	if place.row != nil || w.effort <= 0 || endsInCall {
		return best, false
	}
	// A way past a call that never returns runs into the next function, whose
	// return leaves this frame on the stack. So the highest result is the right
	// one, and on amd64 only that one is aligned.
	for _, r := range w.epilogues(regs.pc) {
		caller, ok := w.tryRow(regs, r)
		aligned := caller.SP()%16 == 0 || !regs.returned
		highest := !found || caller.SP() > best.SP()
		if ok && aligned && highest {
			best, found = caller, true
		}
	}
	return best, found
}
