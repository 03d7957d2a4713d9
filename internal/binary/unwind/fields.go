package unwind

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// x86Offsets holds what has been added to the pointer in each register. It follows the code in the order of its addresses.
type x86Offsets [16]int32

// follow takes in an instruction that is no call or jump. It knows lea, add and mov.
func (o *x86Offsets) follow(code []byte) {
	const rexW, rsp, direct = 0x48, 4, 3
	c := memory.At(code, 0)
	rex, opcode := c.Uint(1), c.Uint(1)
	if rex&0xf8 != rexW {
		return
	}
	if opcode == 0x05 { // add to rax
		o[0] += int32(c.Uint(4))
		return
	}
	modRM := c.Uint(1)
	mode, reg, rm := modRM>>6, modRM>>3&7|rex&4<<1, modRM&7|rex&1<<3
	number := func(isByte bool) int32 {
		if isByte {
			return int32(int8(c.Uint(1)))
		}
		return int32(c.Uint(4))
	}
	isAdd := mode == direct && reg == 0
	switch {
	case opcode == 0x8d && rm&7 == rsp: // r12 takes a second byte, as rsp does
		const baseAlone = 0x24
		if o[reg] = 0; c.Uint(1) == baseAlone && rm != rsp && mode != 0 {
			o[reg] = o[rm] + number(mode == 1)
		}
	case opcode == 0x8d && mode != 0:
		o[reg] = o[rm] + number(mode == 1)
	case opcode == 0x89 && mode == direct:
		o[rm] = o[reg]
	case opcode == 0x8b && mode == direct:
		o[reg] = o[rm]
	case opcode == 0x8b, opcode == 0x8d:
		o[reg] = 0
	case opcode == 0x83 && isAdd && rm != rsp, opcode == 0x81 && isAdd && rm != rsp:
		o[rm] += number(opcode == 0x83)
	}
}

// call returns the offset in the first argument, and forgets the registers that a call may change.
func (o *x86Offsets) call() int32 {
	const rdi = 7
	first := o[rdi]
	for _, reg := range []int{0, 1, 2, 6, 7, 8, 9, 10, 11} {
		o[reg] = 0
	}
	return first
}
