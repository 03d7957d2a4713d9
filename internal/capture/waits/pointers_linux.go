package waits

import (
	"encoding/binary"
	"slices"
	"strings"
)

// Bounds on the search for pointers.
const (
	stackBytes     = 32 << 10 // from the stack pointer up
	threadBytes    = 4 << 10  // at the top of a stack, where libc keeps the thread's argument
	smallChunk     = 512
	chunksOfThread = 128
	hops           = 2  // from a stack to a closure, and on to what that captured
	lentBytes      = 16 // of a variable on another thread's stack: a promise or a shared pointer, and little of its neighbours
	largestObject  = 16 << 10
)

// A span is the addresses [start, end).
type span struct{ start, end uint64 }

func (s span) has(address uint64) bool { return s.start <= address && address < s.end }

func inAny(spans []span, address uint64) bool {
	return slices.ContainsFunc(spans, func(s span) bool { return s.has(address) })
}

// words returns the memory of a span, as far as it can be read.
func (p *Process) words(s span) []uint64 {
	raw := make([]byte, s.end-s.start)
	n, _ := p.Memory.ReadAt(raw, int64(s.start))
	words := make([]uint64, n/8)
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(raw[8*i:])
	}
	return words
}

// stackSpan returns the part of its stack that a thread uses.
func (p *Process) stackSpan(t Thread) span {
	if len(t.Frames) == 0 {
		return span{}
	}
	sp := t.Frames[0].SP &^ 7
	m, mapped := p.Space.Find(sp)
	if !mapped {
		return span{}
	}
	if outermost := t.Frames[len(t.Frames)-1].SP; m.Path == "[stack]" && outermost > sp && outermost < m.End {
		m.End = outermost // the arguments and the environment follow
	}
	return span{sp, m.End}
}

// roots returns what a thread has in its registers and on its stack.
func (p *Process) roots(t Thread) []uint64 {
	s := p.stackSpan(t)
	inner := min(s.end, s.start+stackBytes)
	return slices.Concat(t.Registers, p.words(span{s.start, inner}), p.words(span{max(inner, s.end-min(s.end, threadBytes)), s.end}))
}

// pointers returns the roots, and the contents of the small objects that they lead to, sorted.
// Those are on the heap, or in the frames of another thread, which has lent them.
func (p *Process) pointers(roots []uint64, stack span, frames []span) []uint64 {
	own, _ := p.Space.Find(stack.start)
	all, seen, borrowed := slices.Clone(roots), map[uint64]bool{}, map[uint64]bool{}
	for hop, from := 0, 0; hop < hops; hop++ {
		level := all[from:]
		from = len(all)
		for _, word := range level {
			if word%16 != 0 || (span{own.Start, own.End}).has(word) || seen[word] || len(seen) == chunksOfThread || !p.isHeap(word) {
				continue
			}
			seen[word] = true
			// A shared pointer points just past its counts.
			for _, start := range []uint64{word, word - 16} {
				if size := p.chunkSize(start); size != 0 && size <= smallChunk {
					all = append(all, p.words(span{start, start + size})...)
					break
				}
			}
		}
	}
	for _, word := range all {
		isLent := word%8 == 0 && !stack.has(word) && inAny(frames, word)
		if isLent && !borrowed[word] && len(borrowed) < chunksOfThread {
			borrowed[word] = true
			all = append(all, p.words(span{word, word + lentBytes})...)
		}
	}
	slices.Sort(all)
	return all
}

func (p *Process) isHeap(address uint64) bool {
	m, mapped := p.Space.Find(address)
	isAnonymous := m.Path == "" || m.Path == "[heap]"
	return mapped && isAnonymous && strings.HasPrefix(m.Perms, "rw")
}

// chunkSize returns the bytes that glibc's malloc has handed out at start, or 0 if no such object is in use there.
func (p *Process) chunkSize(start uint64) uint64 {
	const previousInUse, mmapped, flags, smallest = 1, 2, 7, 32
	header, _ := p.Memory.Uint64(start - 8)
	size := header &^ flags
	if header&mmapped != 0 || size < smallest || size > largestObject || size%16 != 0 {
		return 0
	}
	next, _ := p.Memory.Uint64(start - 8 + size)
	if next&(previousInUse|mmapped|8) != previousInUse || next < smallest || next > 1<<32 {
		return 0
	}
	return size - 8
}

// object returns the addresses by which a program may know the resource whose futex is at address: those of the variable or allocation that holds it.
func (p *Process) object(address uint64) span {
	// A futex lies up to this far inside a condition variable, and that usually follows its mutex.
	const inside, withMutex = 48, 96
	if _, offset, named := p.Space.Object(address); named {
		return span{address - offset, address + 4}
	}
	if !p.isHeap(address) {
		return span{address - inside, address + 4}
	}
	for start := address &^ 15; address-start < largestObject && p.isHeap(start-8); start -= 16 {
		if size := p.chunkSize(start); address < start+size {
			return span{start, start + size}
		}
	}
	return span{address - withMutex, address + 4}
}

// pointsInto reports whether any of the sorted pointers lies in the span.
func pointsInto(pointers []uint64, s span) bool {
	i, _ := slices.BinarySearch(pointers, s.start)
	return i < len(pointers) && s.has(pointers[i])
}
