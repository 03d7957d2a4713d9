package unwind

import (
	"hash/maphash"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// A Caller is a frame that waits for a call to return.
type Caller struct {
	PC, SP uint64
	// Regs are its registers, from which the walk goes on.
	Regs Regs
	// Callee is where its call entered the module of the frame above, past the PLT and tail calls.
	// It is 0 for a call within a module, or through a register.
	Callee uint64
	// Known has a bit for each preserved register that the tables gave, and Registers is a
	// hash of their values. They cannot change until the call returns.
	Known     uint32
	Registers uint64
	// Variables is a hash of its part of the stack, or 0. Other threads can change that.
	Variables uint64
}

var hashSeed = maphash.MakeSeed()

// Callers describes the callers among a stack's innermost frames, innermost first.
func Callers(space *module.Space, mem *memory.Cache, regs Regs, depth int) (callers []Caller) {
	if regs.arch == nil {
		return nil
	}
	w := walker{arch: regs.arch, space: space, mem: mem, effort: maxEffort}
	_ = memory.Guard(func() {
		for exact := true; len(callers) < depth; {
			place := w.siteOf(&regs)
			next, err := w.step(&regs, place)
			if err != nil || w.check(&regs, &next.caller, place) != nil {
				return
			}
			if n := len(callers); n > 0 && !next.guessed {
				callers[n-1].Variables = w.hashStack(regs.SP(), next.caller.SP())
			}
			caller := Caller{PC: next.caller.pc, SP: next.caller.SP(), Regs: next.caller, Callee: w.entered(next.caller.pc, regs.site())}
			// A guess finds the return address, but not where the registers were saved.
			if exact = exact && !next.guessed; exact {
				caller.Known, caller.Registers = w.hashRegisters(&next.caller)
			}
			callers, regs = append(callers, caller), next.caller
		}
	})
	return callers
}

func (w *walker) hashRegisters(regs *Regs) (known uint32, hash uint64) {
	known = regs.known & w.preserved
	values := regs.values
	for reg := range values {
		if known&(1<<reg) == 0 {
			values[reg] = 0
		}
	}
	return known, maphash.Comparable(hashSeed, values)
}

func (w *walker) hashStack(low, high uint64) uint64 {
	const most = 4 << 10
	data, err := w.mem.Bytes(low, int(min(high-low, most)))
	if err != nil {
		return 0
	}
	return maphash.Bytes(hashSeed, data)
}

// entered returns the function through which the call that returns to pc came into the module of inner, or 0.
func (w *walker) entered(pc, inner uint64) uint64 {
	from, to := w.moduleAt(pc-1), w.moduleAt(inner)
	call, ok := w.callBefore(pc)
	if !ok || from == nil || to == nil || from.File == to.File {
		return 0
	}
	callee := w.callee(call)
	if m := w.moduleAt(callee); m == nil || m.File == to.File {
		return callee
	}
	return w.tailCallInto(to, callee)
}

// tailCallInto returns the one function of to that the function at entry jumps to, or 0.
func (w *walker) tailCallInto(to *module.Module, entry uint64) (found uint64) {
	const longest = 4 << 10
	m := w.moduleAt(entry)
	f, ok := findFDE(m, entry-m.Bias)
	if !ok || f.end-f.start > longest {
		return 0
	}
	for pc, end := entry, f.end+m.Bias; pc < end; {
		in := w.instructionAt(pc)
		if in.size == 0 {
			return 0
		}
		pc += uint64(in.size)
		jumps := in.flow == flowJump || in.flow == flowBranch
		if staysInside := entry <= in.target && in.target < end; !jumps || staysInside {
			continue
		}
		target := w.callee(in)
		if at := w.moduleAt(target); at != nil && at.File == to.File {
			if found != 0 && found != target {
				return 0
			}
			found = target
		}
	}
	return found
}
