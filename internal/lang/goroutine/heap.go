package goroutine

import "debug/elf"

// The shape of Go's heap on 64-bit Linux.
const (
	arenaSize   = 64 << 20
	arenaCount  = 1 << 22
	heapPage    = 8 << 10
	amd64Arenas = 0xffff800000000000 // where their numbering starts
	spanStart   = 24
	spanPages   = 32
	// A span's class and state come just before the size of its objects.
	classBeforeSize = 6
	stateBeforeSize = 5
	spanInUse       = 1
)

// A heap tells where objects start and end, without which an object's fields cannot be told from its neighbours'.
type heap struct {
	arenas uint64 // the array of pointers to them; 0 if the heap was not understood
	// spans is the offset of an arena's table of spans, and objectSize that of a field of a span.
	spans, objectSize uint64
}

// An object is a piece of the heap. Its size is 0 for any other address.
type object struct {
	start, size uint64
	hasPointers bool
}

// findHeap tries each known layout on an object that is known to be in the heap.
func (p *process) findHeap(known uint64) {
	const bitmaps = 1<<20 + 16<<10 // up to Go 1.21 an arena starts with them
	found := p.usedBy("runtime.findObject", func(addr uint64) bool {
		for _, h := range []heap{{spans: 0, objectSize: 104}, {spans: bitmaps, objectSize: 112}, {spans: bitmaps, objectSize: 104}} {
			p.heap, p.heap.arenas = h, p.word(addr)
			if o := p.objectAt(known); o.hasPointers && o.size > p.g.waiting && known-o.start <= 8 {
				return true
			}
		}
		return false
	})
	if found == 0 {
		p.heap = heap{}
	}
}

func (p *process) objectAt(addr uint64) object {
	index := addr / arenaSize
	if p.exe.File.Machine() == elf.EM_X86_64 {
		index = (addr - amd64Arenas) / arenaSize
	}
	if p.heap.arenas == 0 || addr < arenaSize || index >= arenaCount {
		return object{}
	}
	arena := p.word(p.heap.arenas + 8*index)
	if arena == 0 {
		return object{}
	}
	span := p.word(arena + p.heap.spans + 8*(addr%arenaSize/heapPage))
	start, size := p.word(span+spanStart), p.word(span+p.heap.objectSize)
	inUse := byte(p.word(span+p.heap.objectSize-stateBeforeSize)) == spanInUse
	if !inUse || size == 0 || addr-start >= heapPage*p.word(span+spanPages) {
		return object{}
	}
	return object{addr - (addr-start)%size, size, p.word(span+p.heap.objectSize-classBeforeSize)&1 == 0}
}
