package aql

import (
	"fmt"
	"iter"

	"github.com/hangwatch/hangwatch/report"
)

// The types of packet, in a header's first byte.
const (
	typeVendor     = 0
	typeInvalid    = 1 // it has been retired, and keeps its body
	typeDispatch   = 2
	typeBarrierAnd = 3
	typeBarrierOr  = 5
)

// The formats of AMD's vendor packets, in the third byte.
const (
	formatCommand          = 1
	formatBarrierValue     = 2
	formatExtendedDispatch = 3
)

const packetSize = 64

// A packet is the content of one slot.
type packet [packetSize]byte

func (p *packet) word(i int) uint64 { return le.Uint64(p[8*i:]) }

// kernelObject is the address of a launch's kernel descriptor.
func (p *packet) kernelObject() uint64 { return p.word(4) }

// completion is the signal that the GPU lowers once the packet has finished, or 0.
func (p *packet) completion() uint64 { return p.word(7) }

func (p *packet) isVendor(format byte) bool { return p[0] == typeVendor && p[2] == format }

func (p *packet) kind() report.PacketKind {
	switch {
	case p[0] == typeDispatch, p.isVendor(formatExtendedDispatch):
		return report.PacketLaunch
	case p[0] == typeBarrierAnd, p[0] == typeBarrierOr, p.isVendor(formatBarrierValue):
		return report.PacketBarrier
	case p.isVendor(formatCommand):
		return report.PacketCommand
	}
	return report.PacketUnknown
}

// sizes returns a launch's blocks and the threads of each. A plain packet
// counts its grid in threads, and an extended one in clusters of blocks.
func (p *packet) sizes() (grid, block report.Size) {
	for i := range block {
		block[i] = max(int(le.Uint16(p[4+2*i:])), 1)
		grid[i] = (int(le.Uint32(p[12+4*i:])) + block[i] - 1) / block[i]
	}
	if p.isVendor(formatExtendedDispatch) {
		clusters := report.Size{int(le.Uint32(p[12:])), int(le.Uint16(p[16:])), int(le.Uint16(p[18:]))}
		for i := range grid {
			grid[i] = clusters[i] * int(p[20+i])
		}
	}
	return grid, block
}

// A condition is what a barrier asks of one signal.
type condition struct {
	signal   uint64
	relation string
	wanted   int64
	mask     int64
}

func (p *packet) conditions() (list []condition) {
	switch {
	case p.isVendor(formatBarrierValue) && p.word(1) != 0:
		relation := [...]string{"==", "!=", "<", ">="}[p.word(4)&3]
		return []condition{{p.word(1), relation, int64(p.word(2)), int64(p.word(3))}}
	case p.isVendor(formatExtendedDispatch) && p.word(6) != 0:
		return []condition{{p.word(6), "==", 0, -1}}
	case p[0] == typeBarrierAnd, p[0] == typeBarrierOr:
		for i := 1; i <= 5; i++ {
			if p.word(i) != 0 {
				list = append(list, condition{p.word(i), "==", 0, -1})
			}
		}
	}
	return list
}

func (c condition) holds(value int64) bool {
	switch value &= c.mask; c.relation {
	case "==":
		return value == c.wanted
	case "!=":
		return value != c.wanted
	case "<":
		return value < c.wanted
	}
	return value >= c.wanted
}

// asksForCompletion tells a wait for other work, whose signal falls to 0, from a wait for a value of the program's.
func (c condition) asksForCompletion() bool {
	isZero, isBelowOne := c.relation == "==" && c.wanted == 0, c.relation == "<" && c.wanted == 1
	return isZero || isBelowOne
}

func (c condition) String() string { return fmt.Sprintf("%s %d", c.relation, c.wanted) }

// packets yields the packets with the indices from first up to end, until one cannot be read.
func (q *queue) packets(mem safeMemory, first, end uint64) iter.Seq2[uint64, *packet] {
	const perRead = 256
	return func(yield func(uint64, *packet) bool) {
		buffer := make([]byte, min(perRead, end-first)*packetSize)
		for index := first; index < end; {
			slot := index % q.slots
			chunk := buffer[:min(perRead, end-index, q.slots-slot)*packetSize]
			if !mem.read(chunk, q.ring+slot*packetSize) {
				return
			}
			for ; len(chunk) > 0; chunk, index = chunk[packetSize:], index+1 {
				if !yield(index, (*packet)(chunk)) {
					return
				}
			}
		}
	}
}
