package goroutine

import (
	"debug/elf"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
)

// maxCallbacks bounds the calls from C back into Go that one stack is followed through.
const maxCallbacks = 16

// frames unwinds a goroutine from where it left its stack.
func (p *process) frames(r record) (frames []unwind.Frame) {
	regs := unwind.FromSyscall(r.sp, r.pc)
	if r.pc != r.start { // it left through a call, unless it has yet to begin
		regs = regs.AfterCall()
	}
	for more, n := true, 0; more && n <= maxCallbacks && r.stack.holds(regs.SP()); n++ {
		// A stack that ends early is still right as far as it goes.
		part, _ := unwind.Stack(p.space, p.mem, regs)
		frames = append(frames, part...)
		if more = len(part) > 0; more {
			regs, more = p.beforeCallback(part[len(part)-1])
		}
	}
	if i := slices.IndexFunc(frames, func(f unwind.Frame) bool { return !r.stack.holds(f.SP) || f.Guessed }); i >= 0 {
		frames = frames[:i]
	}
	return frames
}

// beforeCallback steps over cgocallback, at which the unwinder stops as it does
// at every switch of stacks. On the goroutine's side it has an ordinary frame,
// which leads to the Go code that called C.
func (p *process) beforeCallback(f unwind.Frame) (regs unwind.Regs, ok bool) {
	var size uint64
	_ = memory.Guard(func() {
		pc := f.PC - 1 - p.exe.Bias
		if fn, found := p.exe.File.Go().Find(pc); found && fn.Name() == "runtime.cgocallback" {
			size, ok = fn.FrameSize(pc)
		}
	})
	if !ok {
		return regs, false
	}
	sp, returnAt := f.SP+size+8, f.SP+size
	if p.exe.File.Machine() == elf.EM_AARCH64 {
		sp, returnAt = f.SP+size, f.SP
	}
	return unwind.FromSyscall(sp, p.word(returnAt)).AfterCall(), true
}

// suspended returns the frames of a running goroutine that may be waiting for
// the runtime on the system stack. Only a whole stack counts, since the saved
// place may be a stale one.
func (p *process) suspended(r record) []unwind.Frame {
	frames := p.frames(r)
	if len(frames) == 0 || p.functionAt(frames[len(frames)-1].PC) != "runtime.goexit" {
		return nil
	}
	return frames
}

// Splice continues the stack of g's thread with g's own frames. That of a
// thread in C, or in the runtime, ends where it was switched to from g's.
func Splice(thread []unwind.Frame, g G) []unwind.Frame {
	rest := g.Frames
	if len(thread) == 0 {
		return rest
	}
	last := thread[len(thread)-1]
	if g.stack.holds(last.SP) {
		// The thread's stack has reached g's by itself, and may have been cut short.
		for len(rest) > 0 && rest[0].SP <= last.SP {
			rest = rest[1:]
		}
	} else if rest == nil {
		rest = g.suspended
	}
	return append(slices.Clip(thread), rest...)
}

// RanAs reports whether a thread's stack, taken at any time, is that of the goroutine.
func (g G) RanAs(thread []unwind.Frame) bool {
	return len(thread) > 0 && g.stack.holds(thread[len(thread)-1].SP)
}
