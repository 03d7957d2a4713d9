package unwind

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// LoopCallees returns the functions that the loop around the instruction at pc calls, and those
// that small ones among them call in turn. loops is false if the code does not lead back to pc.
func LoopCallees(space *module.Space, mem *memory.Cache, pc uint64) (callees []uint64, loops bool) {
	const longestLoop, longestHelper = 400, 100
	w := walker{arch: host(), space: space, mem: mem, effort: maxEffort}
	_ = memory.Guard(func() {
		var calls []instruction
		calls, loops = w.callsInLoop(pc, longestLoop)
		for _, call := range calls {
			callee := w.callee(call)
			if callees = append(callees, callee); callee == 0 || w.moduleAt(callee) != w.moduleAt(pc) {
				continue
			}
			helper, _ := w.reach(callee, longestHelper)
			for _, in := range helper {
				if in.flow == flowCall || in.slot != 0 {
					callees = append(callees, w.callee(in))
				}
			}
		}
	})
	return callees, loops
}

// callsInLoop returns the calls that lie on a way from pc back to pc.
func (w *walker) callsInLoop(pc uint64, most int) (calls []instruction, loops bool) {
	code, from := w.reach(pc, most)
	inLoop := map[uint64]bool{}
	for pending := from[pc]; len(pending) > 0; pending = pending[1:] {
		at := pending[0]
		if inLoop[at] {
			continue
		}
		inLoop[at], pending = true, append(pending, from[at]...)
		if code[at].flow == flowCall {
			calls = append(calls, code[at])
		}
	}
	return calls, len(inLoop) > 0
}

// reach decodes the instructions that follow start most closely. from lists those that lead to each.
func (w *walker) reach(start uint64, most int) (code map[uint64]instruction, from map[uint64][]uint64) {
	code, from = map[uint64]instruction{}, map[uint64][]uint64{}
	for pending := []uint64{start}; len(pending) > 0 && len(code) < most && w.effort > 0; pending = pending[1:] {
		at := pending[0]
		if _, seen := code[at]; seen || !w.isCode(at) {
			continue
		}
		in := w.instructionAt(at)
		code[at] = in
		var next []uint64
		if in.size > 0 && in.flow != flowJump && in.flow != flowReturn && in.flow != flowTrap {
			next = append(next, at+uint64(in.size))
		}
		if in.target != 0 && in.flow != flowCall {
			next = append(next, in.target)
		}
		for _, to := range next {
			from[to], pending = append(from[to], at), append(pending, to)
		}
	}
	return code, from
}
