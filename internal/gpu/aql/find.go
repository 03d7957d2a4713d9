package aql

import (
	"cmp"
	"math/bits"
	"os"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// Offsets in amd_queue_t.
const (
	queueRing       = 0x08
	queueDoorbell   = 0x10
	queueSlots      = 0x18
	queueID         = 0x20
	queueWriteIndex = 0x38
	queueReadIndex  = 0x80
	queueReadOffset = 0x88 // it holds queueReadIndex
	queueSize       = 0x8c
)

// Offsets in amd_signal_t, and the kinds of it that ring a queue.
const (
	signalKind  = 0x00
	signalValue = 0x08 // in a doorbell, the address of its register
	signalQueue = 0x30
	signalSize  = 0x38

	kindDoorbell       = -1
	kindLegacyDoorbell = -2
)

// Limits of the search. The runtime gives each queue a page with a mapping of its own,
// unless its guard pages are turned off; so small mappings are tried first.
const (
	pageSize         = 4 << 10
	largestAnonymous = 4 << 20
	// A render node's pages may be the GPU's own memory, which is slow to read.
	largestRenderNode = 64 << 10
	// mostPages bounds the pages that are considered, and mostProbes those of them that are read.
	mostPages  = 1 << 16
	mostProbes = 8192
	mostQueues = 256
	mostSlots  = 1 << 20
)

// A queue is an amd_queue_t.
type queue struct {
	id          int
	ring, slots uint64
	read, write uint64
	// register is the address of its doorbell, which must not be read.
	register uint64
}

// findQueues returns the queues in order of their ids. complete is false
// if a limit ended the search before it had tried every mapping of a single page.
func findQueues(mem safeMemory, pagemap *memory.Cache) (queues []queue, complete bool) {
	complete = true
	pages, probes := 0, 0
	for _, m := range candidateMappings(mem.space) {
		if pages >= mostPages || probes >= mostProbes || len(queues) >= mostQueues {
			complete = m.End-m.Start > uint64(os.Getpagesize())
			break
		}
		for at := m.Start; at < m.End; at += pageSize {
			if pages++; isAnonymous(*m) && !isResident(pagemap, at) {
				continue
			}
			probes++
			if q, ok := readQueue(mem, at); ok {
				queues = append(queues, q)
			}
		}
	}
	slices.SortFunc(queues, func(a, b queue) int { return cmp.Compare(a.id, b.id) })
	return queues, complete
}

// candidateMappings returns those that may hold a queue, the smallest first.
func candidateMappings(space *module.Space) (candidates []*module.Mapping) {
	all := space.Mappings()
	for i, m := range all {
		size := m.End - m.Start
		smallAnonymous := isAnonymous(m) && size <= largestAnonymous
		smallRenderNode := isRenderNode(m) && size <= largestRenderNode
		isSmall := smallAnonymous || smallRenderNode
		if isSmall && m.Perms[:2] == "rw" {
			candidates = append(candidates, &all[i])
		}
	}
	slices.SortFunc(candidates, func(a, b *module.Mapping) int { return cmp.Compare(a.End-a.Start, b.End-b.Start) })
	return candidates
}

// isResident is false for a page that a read would fault in, or pull back from the GPU's memory.
// Without a pagemap, every page counts as resident.
func isResident(pagemap *memory.Cache, addr uint64) bool {
	const entrySize, present = 8, 1 << 63
	entry, err := pagemap.Uint64(addr / uint64(os.Getpagesize()) * entrySize)
	return err != nil || entry&present != 0
}

// readQueue knows a queue by two marks: it holds its own read index's offset, and its doorbell points back at it.
func readQueue(mem safeMemory, at uint64) (q queue, ok bool) {
	var fields [queueSize]byte
	if !mem.read(fields[:], at) || le.Uint32(fields[queueReadOffset:]) != queueReadIndex {
		return q, false
	}
	var doorbell [signalSize]byte
	if !mem.read(doorbell[:], le.Uint64(fields[queueDoorbell:])) || le.Uint64(doorbell[signalQueue:]) != at {
		return q, false
	}
	if kind := int64(le.Uint64(doorbell[signalKind:])); kind != kindDoorbell && kind != kindLegacyDoorbell {
		return q, false
	}
	q = queue{
		id:   int(int32(le.Uint32(fields[queueID:]))),
		ring: le.Uint64(fields[queueRing:]), slots: uint64(le.Uint32(fields[queueSlots:])),
		read: le.Uint64(fields[queueReadIndex:]), write: le.Uint64(fields[queueWriteIndex:]),
		register: le.Uint64(doorbell[signalValue:]),
	}
	return q, bits.OnesCount64(q.slots) == 1 && q.slots <= mostSlots
}
