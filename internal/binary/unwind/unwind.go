// Package unwind finds the calls that led a thread to where it is.
//
// It follows .eh_frame, .debug_frame and Go's own table. Where code has none of
// them, or they need a register that is not known, it reads the function's
// instructions, and searches the stack only as a last resort.
package unwind

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

const (
	// Of a deeper stack, these many frames are kept.
	innermost = 768
	outermost = 256
	// maxFrames ends the walk; a full 8 MiB stack has a quarter as many at most.
	maxFrames = 1 << 21
)

// A Frame is one call that has not returned.
type Frame struct {
	PC, SP uint64
	// Return says that PC is a return address, so that the call is at PC-1.
	Return bool
	// Guessed says that no unwind table led to this frame.
	Guessed bool
	// Signal marks the frame that the kernel made for a signal handler.
	Signal bool
	// Omitted counts the frames that are missing after this one.
	Omitted int
}

// errOutermost ends a walk that is complete.
var errOutermost = errors.New("outermost frame")

// Stack returns a thread's frames, innermost first. If they end before the
// outermost frame, or one of Go's switches between stacks, the error says why.
func Stack(space *module.Space, mem *memory.Cache, regs Regs) ([]Frame, error) {
	if regs.arch == nil {
		return nil, errors.New("no registers")
	}
	w := walker{arch: regs.arch, space: space, mem: mem, effort: maxEffort}
	frames := trail{frames: make([]Frame, 0, 16)}
	var err error
	fault := memory.Guard(func() { err = w.walk(regs, maxFrames, frames.add) })
	return frames.list(), cmp.Or(fault, err)
}

// A walker unwinds one stack.
type walker struct {
	*arch
	space *module.Space
	mem   *memory.Cache
	// effort is what is left for guessing.
	effort int
	// trying is set while a guess is tested by unwinding on from it.
	trying bool
}

// A step leads from a frame to its caller.
type step struct {
	caller  Regs
	guessed bool
	// skipped says that a frame between the two could not be found.
	skipped bool
}

var errTooDeep = errors.New("the stack is too deep to follow further")

func (w *walker) walk(regs Regs, limit int, emit func(Frame)) error {
	var place *site
	var placePC uint64
	for guessed := false; limit > 0; limit-- {
		// A deep stack is mostly one call, repeated.
		if place == nil || regs.site() != placePC {
			place, placePC = w.siteOf(&regs), regs.site()
		}
		frame := Frame{PC: regs.pc, SP: regs.SP(), Return: regs.returned && !place.sigreturn, Guessed: guessed, Signal: place.signal}
		next, err := w.step(&regs, place)
		if err == nil {
			err = w.check(&regs, &next.caller, place)
		}
		if next.skipped {
			frame.Omitted = 1
		}
		if emit(frame); errors.Is(err, errOutermost) {
			return nil
		} else if err != nil {
			return err
		}
		regs, guessed = next.caller, next.guessed
	}
	return errTooDeep
}

func (w *walker) step(regs *Regs, place *site) (step, error) {
	switch {
	case place.outermost:
		return step{}, errOutermost
	case place.sigreturn:
		caller, err := w.interrupted(regs.SP() + w.contextOffset)
		return step{caller: caller}, err
	case place.row == nil:
		return w.guess(regs, place)
	}
	caller, err := w.apply(regs, place.row)
	if errors.Is(err, errUnknownRegister) {
		return w.guess(regs, place)
	}
	if err == nil && place.injected {
		err = w.leaveInjectedCall(&caller)
	}
	if place.signal {
		caller.returned = false
	}
	return step{caller: caller}, err
}

// check refuses a caller that cannot be one.
func (w *walker) check(regs, caller *Regs, place *site) error {
	switch {
	case place.signal:
		return nil
	case caller.pc == 0:
		return errOutermost
	case caller.pc != regs.pc && !w.isCode(caller.site()) && !w.isSigreturn(caller.pc):
		return fmt.Errorf("the return address %#x is not in code: the stack may be overwritten", caller.pc)
	case caller.SP() > regs.SP(), caller.SP() == regs.SP() && !regs.returned:
		return nil
	}
	// Coroutines may continue on another stack.
	if stack, _ := w.space.Find(regs.SP()); caller.SP() < stack.Start {
		return nil
	}
	return fmt.Errorf("the frame at %#x leads back into the stack, which may be overwritten", regs.SP())
}

func (w *walker) isCode(addr uint64) bool {
	m, ok := w.space.Find(addr)
	return ok && m.Executable()
}

// interrupted reads the registers that the kernel saved for a signal.
func (w *walker) interrupted(context uint64) (Regs, error) {
	words := make([]uint64, len(w.context))
	for i := range words {
		var err error
		if words[i], err = w.mem.Uint64(context + 8*uint64(i)); err != nil {
			return Regs{}, err
		}
	}
	return w.regs(w.context, words), nil
}

// apply returns the caller's registers.
func (w *walker) apply(regs *Regs, r *row) (Regs, error) {
	cfa, err := w.frameAddress(regs, r)
	if err != nil {
		return Regs{}, err
	}
	return w.restore(regs, r, cfa)
}

func (w *walker) frameAddress(regs *Regs, r *row) (uint64, error) {
	if r.cfa.kind == ruleExpression {
		return evaluate(r.cfa.expr, regs, w.mem)
	}
	if regs.roughSP && r.cfa.reg == w.sp {
		// On arm64 the frame pointer points at its own saved value.
		if fp, ok := regs.get(w.fp); ok && r.regs[w.fp].kind == ruleSaved {
			return fp - uint64(r.regs[w.fp].offset), nil
		}
		return 0, errUnknownRegister
	}
	return w.value(regs, &r.cfa, 0)
}

func (w *walker) restore(regs *Regs, r *row, cfa uint64) (Regs, error) {
	caller := Regs{arch: w.arch, values: regs.values, known: regs.known & (w.preserved | 1<<r.link), returned: true}
	caller.set(w.sp, cfa)
	for reg := range r.regs {
		switch rule := &r.regs[reg]; rule.kind {
		case ruleUnset:
		case ruleSame:
			caller.known |= regs.known & (1 << reg)
		default:
			if value, err := w.value(regs, rule, cfa); err == nil {
				caller.set(reg, value)
			} else if reg == r.link {
				return Regs{}, err
			} else if reg != w.sp {
				caller.known &^= 1 << reg
			}
		}
	}
	pc, ok := caller.get(r.link)
	if !ok {
		return Regs{}, errUnknownRegister
	}
	caller.pc = pc & w.addressMask
	caller.known &^= 1 << r.link
	return caller, nil
}

func (w *walker) value(regs *Regs, r *rule, cfa uint64) (uint64, error) {
	switch r.kind {
	case ruleSaved:
		return w.mem.Uint64(cfa + uint64(r.offset))
	case ruleOffset:
		return cfa + uint64(r.offset), nil
	case ruleRegister:
		if value, ok := regs.get(r.reg); ok {
			return value + uint64(r.offset), nil
		}
	case ruleExpression, ruleSavedAt:
		value, err := evaluate(r.expr, regs, w.mem, cfa)
		if err != nil || r.kind == ruleExpression {
			return value, err
		}
		return w.mem.Uint64(value)
	}
	return 0, errUnknownRegister
}

// A trail keeps both ends of a stack. Past the innermost frames it is a ring.
type trail struct {
	frames  []Frame
	dropped int
}

func (t *trail) add(f Frame) {
	if len(t.frames) < innermost+outermost {
		t.frames = append(t.frames, f)
		return
	}
	t.frames[innermost+t.dropped%outermost] = f
	t.dropped++
}

func (t *trail) list() []Frame {
	if t.dropped == 0 {
		return t.frames
	}
	oldest := innermost + t.dropped%outermost
	t.frames[innermost-1].Omitted += t.dropped
	return append(append(t.frames[:innermost:innermost], t.frames[oldest:]...), t.frames[innermost:oldest]...)
}
