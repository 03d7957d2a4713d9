package cpython

import (
	"cmp"
	"errors"
	"slices"
)

const (
	// steadyLooks is how many equal reads in a row show that a stack holds still.
	steadyLooks = 4
	// maxLooks is how often a stack that keeps changing is read.
	maxLooks = 16

	// maxDepth bounds the walk of one stack, and maxWalked all walks together.
	maxDepth  = 200_000
	maxWalked = 4_000_000

	// Values of a frame's owner. From this one up, it only marks an entry from C.
	ownedByGenerator = 1
	ownedByC         = 3
)

var errChanging = errors.New("its Python frames kept changing while they were read")

// A site is a place in a function.
type site struct {
	code uint64
	// offset counts bytes of bytecode; it is negative before the first instruction.
	offset int
}

// A frame is one Python call, as found in memory.
type frame struct {
	site
	addr uint64
	// anchor is an address in the C frame of the evaluation loop that runs it, or 0.
	anchor uint64
}

// A stack is the outcome of reading one thread state.
type stack struct {
	frames []frame // innermost first
	err    error
}

// looks gathers the reads of one thread state.
type looks struct {
	seen  [][]frame // each differs from the one before
	equal int       // how many reads in a row gave the last of seen
	err   error
}

// steadyStacks reads each state's frames until they are seen to hold still.
// One read of a running thread can join frames that never existed together,
// so such a thread gets only the callers that all reads agree on.
func (r *reader) steadyStacks(states []uint64) []stack {
	all := make([]looks, len(states))
	budget := maxWalked
	for range maxLooks {
		pending := false
		for i, state := range states {
			l := &all[i]
			if l.equal == steadyLooks {
				continue
			}
			if !pending {
				pending = true
				r.mem.Reset()
			}
			l.add(r.walk(state, &budget))
		}
	}
	stacks := make([]stack, len(states))
	for i := range all {
		stacks[i] = all[i].result()
	}
	return stacks
}

func (l *looks) add(frames []frame, err error) {
	switch {
	case err != nil:
		l.equal, l.err = 0, err
	case len(l.seen) > 0 && slices.Equal(frames, l.seen[len(l.seen)-1]):
		l.equal++
	default:
		l.seen, l.equal = append(l.seen, frames), 1
	}
}

func (l *looks) result() stack {
	switch {
	case l.equal == steadyLooks:
		return stack{frames: l.seen[len(l.seen)-1]}
	case len(l.seen) < steadyLooks: // too few to check each other
		return stack{err: cmp.Or(l.err, errChanging)}
	}
	if frames := commonCallers(l.seen); len(frames) > 0 {
		return stack{frames: frames}
	}
	return stack{err: errChanging}
}

// commonCallers returns the outer frames that the reads share. The innermost
// of those is the function that is making progress, at one of its lines.
func commonCallers(reads [][]frame) []frame {
	// A frame that has just returned has lost its link to the caller, which
	// gives a read a false root. Such reads are outvoted.
	root := func(frames []frame) uint64 {
		if len(frames) == 0 {
			return 0
		}
		return frames[len(frames)-1].addr
	}
	votes := map[uint64]int{}
	for _, read := range reads {
		votes[root(read)]++
	}
	reads = slices.DeleteFunc(slices.Clone(reads), func(read []frame) bool { return 2*votes[root(read)] <= len(reads) })
	if len(reads) == 0 {
		return nil
	}
	common := reads[len(reads)-1]
	for _, read := range reads {
		n := 0
		for n < min(len(common), len(read)) {
			a, b := common[len(common)-1-n], read[len(read)-1-n]
			if a.addr != b.addr || a.code != b.code {
				break
			}
			if n++; a.offset != b.offset {
				break
			}
		}
		common = common[len(common)-n:]
	}
	return common
}

var errTooDeep = errors.New("there are too many Python frames to follow")

// walk follows a thread state's chain of frames once, and charges its steps to budget.
func (r *reader) walk(state uint64, budget *int) ([]frame, error) {
	if *budget < 0 {
		return nil, errTooDeep
	}
	r.failed, r.steps = false, maxSteps
	addr, loops := r.top(state)
	*budget -= len(loops)
	var frames []frame
	anchored := 0
	for depth := 0; addr != 0 && !r.failed; depth++ {
		if *budget--; depth == maxDepth || *budget < 0 {
			return nil, errTooDeep
		}
		switch {
		case r.minor <= 10: // each call has a loop of its own
			f := r.frameObject(addr)
			if depth < len(loops) {
				f.anchor = loops[depth]
			}
			r.failed = r.failed || r.typeOf(f.code) != "code"
			frames = append(frames, f)
		case r.byte(addr+r.frame.owner) >= ownedByC: // from 3.12; it lies on the C stack
			for ; anchored < len(frames); anchored++ {
				frames[anchored].anchor = addr
			}
		default:
			if len(loops) > 1 && r.word(loops[1]+r.cframe.frame) == addr {
				loops = loops[1:]
			}
			if f, begun := r.readFrame(addr); begun {
				if len(loops) > 0 {
					f.anchor = loops[0]
				}
				frames = append(frames, f)
			}
		}
		addr = r.word(addr + r.frame.previous)
	}
	if r.failed {
		return nil, errors.New("its Python frames are damaged, or this build has an unknown layout")
	}
	if r.endsEarly(frames, loops) {
		return nil, errChanging
	}
	return frames, nil
}

// endsEarly reports whether a chain of frames leaves evaluation loops unexplained.
// That is how a generator looks in the moment in which it yields. A greenlet
// has one loop of its own, with no frames.
func (r *reader) endsEarly(frames []frame, loops []uint64) bool {
	switch r.minor {
	case 9, 10:
		return len(loops) > len(frames)+1
	case 11: // the walk has left the last loop that it reached, and those outside it
		return len(loops) > 1 && slices.ContainsFunc(loops[1:], func(loop uint64) bool { return r.word(loop+r.cframe.frame) != 0 })
	}
	return len(frames) > 0 && frames[len(frames)-1].anchor == 0
}

// top returns the innermost frame. For 3.10 and 3.11 it also returns the
// cframes, one on the C stack for each running evaluation loop, innermost first.
func (r *reader) top(state uint64) (addr uint64, loops []uint64) {
	if r.state.cframe == 0 {
		return r.word(state + r.state.frame), nil
	}
	cframe := r.word(state + r.state.cframe)
	if r.minor == 10 {
		addr = r.word(state + r.state.frame)
	} else {
		addr = r.word(cframe + r.cframe.frame)
	}
	for r.minor < 12 && cframe != state+r.state.rootCFrame && len(loops) < maxDepth && !r.failed {
		loops, cframe = append(loops, cframe), r.word(cframe+r.cframe.previous)
	}
	return addr, loops
}

// frameObject reads a frame of 3.9 or 3.10.
func (r *reader) frameObject(addr uint64) frame {
	offset := r.int32(addr + r.frame.instruction)
	if r.minor == 10 { // it counts instructions
		offset *= 2
	}
	return frame{site: site{r.word(addr + r.frame.code), offset}, addr: addr}
}

// readFrame reads a _PyInterpreterFrame. One that has not begun is left out, as
// in Python's own tracebacks: the interpreter's helper frames are of that kind.
func (r *reader) readFrame(addr uint64) (f frame, begun bool) {
	const tagBits = 3
	code := r.word(addr+r.frame.code) &^ tagBits
	if r.typeOf(code) != "code" {
		r.failed = true
		return f, false
	}
	bytecode, fieldsEnd := code+r.code.bytecode, code+r.code.bytecode
	if r.code.copies != 0 {
		fieldsEnd = code + r.code.copies
		bytecode = r.word(r.word(fieldsEnd) + 8 + 8*uint64(r.int32(addr+r.frame.copy)))
	}
	offset := int(r.word(addr+r.frame.instruction) - bytecode)
	firstTraceable := 2 * r.int32(fieldsEnd-16)
	begun = offset >= firstTraceable || r.byte(addr+r.frame.owner) == ownedByGenerator
	return frame{site: site{code, offset}, addr: addr}, begun
}
