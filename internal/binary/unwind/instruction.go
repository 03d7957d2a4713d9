package unwind

// An instruction is as much of one as matters to the stack. Its effects happen in the order of the fields.
type instruction struct {
	size int // 0 if it could not be decoded
	flow flow
	// target is where it goes; for an indirect one it may be known where the target is stored.
	target, slot uint64

	spFromFP bool  // sp = fp
	before   int64 // sp += before
	// fp and link are saved or loaded relative to sp.
	fp, link transfer
	after    int64 // sp += after
	fpFromSP bool  // fp = sp + fpOffset
	fpOffset int64
	// dynamic says that sp changes by an amount that is not in the code.
	dynamic bool
}

type flow uint8

const (
	flowOn flow = iota
	flowCall
	flowJump
	flowBranch
	flowReturn
	flowTrap
)

type transfer struct {
	save, load bool
	offset     int64
}

const (
	// maxInstruction covers any instruction, and an arm64 PLT entry.
	maxInstruction = 16
	// maxStubs bounds a chain of jumps through pointers.
	maxStubs = 4
)

func (w *walker) instructionAt(pc uint64) instruction {
	w.effort--
	return w.decode(w.code(pc, maxInstruction), pc)
}

// callBefore returns the call that would return to pc.
func (w *walker) callBefore(pc uint64) (instruction, bool) {
	if !w.isCode(pc - 1) {
		return instruction{}, false
	}
	for _, size := range w.callSizes {
		call := w.instructionAt(pc - uint64(size))
		if call.flow == flowCall && call.size == size && (call.target == 0 || w.isCode(call.target)) {
			return call, true
		}
	}
	return instruction{}, false
}

// callee returns the function that a call enters, past the PLT, or 0 if that is not known.
func (w *walker) callee(call instruction) uint64 {
	for range maxStubs {
		target := call.target
		if call.slot != 0 {
			target, _ = w.mem.Uint64(call.slot)
		}
		if !w.isCode(target) {
			return 0
		}
		// A stub may start with a landing pad.
		if call = w.instructionAt(target); call == (instruction{size: 4}) {
			call = w.instructionAt(target + 4)
		}
		if call.flow != flowJump || call.slot == 0 {
			return target
		}
	}
	return 0
}
