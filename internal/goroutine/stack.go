package goroutine

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/unwind"
)

// frames unwinds a goroutine from where it left its stack.
func (p *process) frames(r record) []unwind.Frame {
	if !r.stack.holds(r.sp) {
		return nil
	}
	regs := unwind.FromSyscall(r.sp, r.pc)
	if r.pc != r.start { // it left through a call, unless it has yet to begin
		regs = regs.AfterCall()
	}
	// A stack that ends early is still right as far as it goes.
	frames, _ := unwind.Stack(p.space, p.mem, regs)
	if i := slices.IndexFunc(frames, func(f unwind.Frame) bool { return !r.stack.holds(f.SP) }); i >= 0 {
		frames = frames[:i]
	}
	return frames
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
