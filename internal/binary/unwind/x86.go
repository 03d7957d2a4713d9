package unwind

import "github.com/hangwatch/hangwatch/internal/binary/memory"

// What follows each opcode, sixteen opcodes a line:
//
//	.  nothing             m  ModRM             p  (a prefix)
//	b  1 byte              B  ModRM, 1 byte     x  (not valid)
//	w  2 bytes             Z  ModRM, 2 or 4     t  ModRM, and for TEST an immediate
//	z  2 or 4 bytes        d  4 bytes           e  3 bytes
//	v  2, 4 or 8 bytes     q  8 bytes
const (
	oneByteOperands = "" +
		"mmmmbzxxmmmmbzxx" + "mmmmbzxxmmmmbzxx" + "mmmmbzpxmmmmbzpx" + "mmmmbzpxmmmmbzpx" +
		"pppppppppppppppp" + "................" + "xxxmppppzZbB...." + "bbbbbbbbbbbbbbbb" +
		"BZxBmmmmmmmmmmmm" + "..........x....." + "qqqq....bz......" + "bbbbbbbbvvvvvvvv" +
		"BBw.xxBZe.w..bx." + "mmmmxxx.mmmmmmmm" + "bbbbbbbbddxb...." + "p.pp..tt......mm"
	twoByteOperands = "" +
		"mmmmx.....x.xm.B" + "mmmmmmmmmmmmmmmm" + "mmmmxxxxmmmmmmmm" + "......x.xxxxxxxx" +
		"mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "BBBBmmm.mmxxmmmm" +
		"dddddddddddddddd" + "mmmmmmmmmmmmmmmm" + "...mBmxx...mBmmm" + "mmmmmmmmmmBmmmmm" +
		"mmBmBBBm........" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm" + "mmmmmmmmmmmmmmmm"
)

// Register numbers as instructions spell them.
const (
	x86SP   = 4
	x86BP   = 5
	x86RIP  = 16
	x86None = -1
)

// x86 holds the fields of an x86-64 instruction.
type x86 struct {
	page, opcode byte // page 0 has the one-byte opcodes, and page 1 those after 0F
	rex          byte
	short        bool
	// reg is ModRM's register. The other operand is the register direct, or memory at base+displacement.
	reg, direct, base       int
	displacement, immediate int64
}

func decodeAMD64(code []byte, pc uint64) instruction {
	c := memory.At(code[:min(len(code), maxInstruction-1)], 0)
	x := x86{reg: x86None, direct: x86None, base: x86None}
	x.readOperands(&c, x.readOpcode(&c))
	if c.Failed() {
		return instruction{}
	}
	in := instruction{size: int(c.Pos())}
	x.describeFlow(&in, pc+c.Pos())
	if x.page == 0 {
		x.describeStack(&in)
	}
	return in
}

// readOpcode returns the letter for what follows the opcode.
func (x *x86) readOpcode(c *memory.Cursor) byte {
	for x.opcode = c.U8(); oneByteOperands[x.opcode] == 'p'; x.opcode = c.U8() {
		if x.rex = 0; x.opcode&0xf0 == 0x40 {
			x.rex = x.opcode
		}
		x.short = x.short || x.opcode == 0x66
	}
	switch x.opcode {
	case 0x0f:
		if x.page, x.opcode = 1, c.U8(); x.opcode == 0x38 || x.opcode == 0x3a {
			x.page, x.opcode = 2+x.opcode>>1&1, c.U8()
		}
	case 0xc5: // two-byte VEX
		c.U8()
		x.page, x.opcode = 1, c.U8()
	case 0xc4: // three-byte VEX
		x.page = c.U8() & 0x1f
		x.opcode = byte(c.Uint(2) >> 8)
	case 0x62: // EVEX
		x.page = c.U8() & 7
		x.opcode = byte(c.Uint(3) >> 16)
		if x.page == 1 && twoByteOperands[x.opcode] == 'x' {
			return 'm'
		}
	default:
		return oneByteOperands[x.opcode]
	}
	switch x.page {
	case 1:
		return twoByteOperands[x.opcode]
	case 2, 5, 6:
		return 'm'
	case 3:
		return 'B'
	}
	return 'x'
}

func (x *x86) wide() bool { return x.rex&8 != 0 }

func (x *x86) readOperands(c *memory.Cursor, letter byte) {
	if letter == 'm' || letter == 'B' || letter == 'Z' || letter == 't' {
		x.readModRM(c)
	}
	if letter == 't' && x.reg&7 < 2 {
		letter = "bz"[x.opcode&1]
	}
	size := 0
	switch letter {
	case 'x':
		c.Fail()
	case 'b', 'B':
		size = 1
	case 'w':
		size = 2
	case 'e':
		size = 3
	case 'd':
		size = 4
	case 'q':
		size = 8
	case 'z', 'Z', 'v':
		if size = 4; letter == 'v' && x.wide() {
			size = 8
		} else if x.short && !x.wide() {
			size = 2
		}
	}
	if size > 0 {
		x.immediate = c.Int(size)
	}
}

func (x *x86) readModRM(c *memory.Cursor) {
	modrm := c.U8()
	mode, rm, extend := modrm>>6, int(modrm&7), int(x.rex&1)<<3
	x.reg = int(modrm>>3&7 | x.rex&4<<1)
	if mode == 3 {
		x.direct = rm | extend
		return
	}
	x.base = rm | extend
	if mode == 0 && rm == x86BP {
		x.base = x86RIP
	} else if rm == x86SP {
		sib := c.U8()
		rm = int(sib & 7)
		hasIndex := sib>>3&7|x.rex&2<<2 != x86SP
		lacksBase := mode == 0 && rm == x86BP
		if x.base = rm | extend; hasIndex || lacksBase {
			x.base = x86None
		}
	}
	if mode == 1 {
		x.displacement = c.Int(1)
	} else if mode == 2 || rm == x86BP {
		x.displacement = c.Int(4)
	}
}

func (x *x86) describeFlow(in *instruction, next uint64) {
	relative := next + uint64(x.immediate)
	switch op := uint16(x.page)<<8 | uint16(x.opcode); {
	case op == 0xe8:
		in.flow, in.target = flowCall, relative
	case op == 0xe9, op == 0xeb:
		in.flow, in.target = flowJump, relative
	case op&0xfff0 == 0x70, op&0xfffc == 0xe0, op&0xfff0 == 0x180:
		in.flow, in.target = flowBranch, relative
	case op == 0xc3:
		in.flow = flowReturn
	case op == 0xcc, op == 0xf4, op == 0x10b: // int3, hlt, ud2
		in.flow = flowTrap
	case op == 0xff && (x.reg&7 == 2 || x.reg&7 == 4):
		if in.flow = flowCall; x.reg&7 == 4 {
			in.flow = flowJump
		}
		if x.base == x86RIP {
			in.slot = next + uint64(x.displacement)
		}
	}
}

func (x *x86) describeStack(in *instruction) {
	const add, sub, compare = 0, 5, 7
	isBP := x.opcode&7 == x86BP && x.rex&1 == 0
	switch op := x.opcode; {
	case op&0xf8 == 0x50: // push
		in.before, in.fp.save = -8, isBP
	case op&0xf8 == 0x58: // pop
		in.after, in.fp.load = 8, isBP
	case op == 0x68, op == 0x6a, op == 0x9c, op == 0xff && x.reg&7 == 6:
		in.before = -8
	case op == 0x8f, op == 0x9d:
		in.after = 8
	case op == 0xc9: // leave
		in.spFromFP, in.fp.load, in.after = true, true, 8
	case !x.wide():

	case (op == 0x81 || op == 0x83) && x.direct == x86SP:
		switch x.reg & 7 {
		case add:
			in.before = x.immediate
		case sub:
			in.before = -x.immediate
		case compare:
		default:
			in.dynamic = true
		}
	case op == 0x89 && x.direct != x86None:
		in.move(x.direct, x.reg, 0)
	case op == 0x8b && x.direct != x86None:
		in.move(x.reg, x.direct, 0)
	case op == 0x8d:
		in.move(x.reg, x.base, x.displacement)
	case op == 0x01, op == 0x21, op == 0x29: // add, and, sub
		in.dynamic = x.direct == x86SP
	case op == 0x03, op == 0x23, op == 0x2b, op == 0x8b:
		in.dynamic = x.reg == x86SP
	}
}

// move describes to = from + offset.
func (in *instruction) move(to, from int, offset int64) {
	switch {
	case to == x86BP && from == x86SP:
		in.fpFromSP, in.fpOffset = true, offset
	case to == x86SP && (from == x86SP || from == x86BP):
		in.spFromFP, in.before = from == x86BP, offset
	case to == x86SP:
		in.dynamic = true
	}
}
