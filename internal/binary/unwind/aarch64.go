package unwind

import "github.com/hangwatch/hangwatch/internal/binary/memory"

// Register numbers as instructions spell them.
const (
	armFP   = 29
	armLink = 30
	armSP   = 31
)

type armWord uint32

func (w armWord) field(low, bits int) int64 { return int64(w >> low & (1<<bits - 1)) }

func (w armWord) signed(low, bits int) int64 { return w.field(low, bits) << (64 - bits) >> (64 - bits) }

func decodeARM64(code []byte, pc uint64) instruction {
	c := memory.At(code, 0)
	word := armWord(c.Uint(4))
	if c.Failed() || pc%4 != 0 {
		return instruction{}
	}
	in := instruction{size: 4}
	relative := func(low, bits int) uint64 { return pc + uint64(4*word.signed(low, bits)) }
	switch {
	case word&0xfc000000 == 0x94000000: // bl
		in.flow, in.target = flowCall, relative(0, 26)
	case word&0xfc000000 == 0x14000000: // b
		in.flow, in.target = flowJump, relative(0, 26)
	case word&0xff000000 == 0x54000000, word&0x7e000000 == 0x34000000: // b.cond, cbz, cbnz
		in.flow, in.target = flowBranch, relative(5, 19)
	case word&0x7e000000 == 0x36000000: // tbz, tbnz
		in.flow, in.target = flowBranch, relative(5, 14)
	case word&0xfe9ff000 == 0xd61f0000: // br, blr, ret and their authenticating forms
		in.flow = [...]flow{flowJump, flowCall, flowReturn, flowTrap}[word.field(21, 2)]
	case word&0xffe0001f == 0xd4200000, word>>16 == 0: // brk, udf
		in.flow = flowTrap
	case word&0x9f00001f == 0x90000010: // adrp x16, which starts a PLT entry if ldr x17, [x16, #n] follows
		if load := armWord(c.Uint(4)); load&0xffc003ff == 0xf9400211 {
			page := word.signed(5, 19)<<14 | word.field(29, 2)<<12
			in.flow, in.slot = flowJump, pc&^0xfff+uint64(page+8*load.field(10, 12))
		}
	default:
		word.describeStack(&in)
	}
	return in
}

func (w armWord) describeStack(in *instruction) {
	const postIndex, preIndex = 1, 3
	to, from := w.field(0, 5), w.field(5, 5)
	vector, load := w.field(26, 1) != 0, w.field(22, 1) != 0
	// access describes a load or store of registers, in one of the addressing modes.
	access := func(mode, offset int64, wide bool, regs ...int64) {
		switch mode {
		case postIndex:
			in.after, offset = offset, 0
		case preIndex:
			in.before, offset = offset, 0
		}
		for i, reg := range regs {
			moved := transfer{save: !load, load: load, offset: offset + 8*int64(i)}
			if wide && !vector && reg == armFP {
				in.fp = moved
			} else if wide && !vector && reg == armLink {
				in.link = moved
			}
		}
	}
	switch size := w.field(30, 2); {
	case w&0xbf800000 == 0x91000000: // add or sub of an immediate
		amount := w.field(10, 12) << (12 * w.field(22, 1)) * (1 - 2*w.field(30, 1))
		switch {
		case to == armFP && from == armSP:
			in.fpFromSP, in.fpOffset = true, amount
		case to == armSP && (from == armSP || from == armFP):
			in.spFromFP, in.before = from == armFP, amount
		case to == armSP:
			in.dynamic = true
		}
	case w&0xbfe00000 == 0x8b200000, w&0xff800000 == 0x92000000, w&0xffe0f800 == 0x04205000: // add or sub of a register, and, addvl
		in.dynamic = to == armSP
	case from != armSP:
	case w&0x3a000000 == 0x28000000: // ldp, stp
		scale := int64(4) << (size >> 1)
		if vector {
			scale = 4 << size
		}
		access(w.field(23, 2), w.signed(15, 7)*scale, size == 2, to, w.field(10, 5))
	case w&0x3b200000 == 0x38000000: // ldr, str with a signed offset
		access(w.field(10, 2), w.signed(12, 9), size == 3, to)
	case w&0xff800000 == 0xf9000000: // ldr, str with a scaled offset
		access(0, 8*w.field(10, 12), true, to)
	}
}
