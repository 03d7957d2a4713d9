package unwind

import (
	"runtime"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// An Op is as much of an instruction as tells what a thread will do next.
type Op struct {
	PC, Next uint64
	// Target is where a call, jump or branch goes, past the PLT; it is 0 if that is not known.
	Target uint64
	// Import is the mangled name of the function of another module that it goes to.
	Import string
	// Data is the address of the global variable that it names, or 0. Stores says that it writes there, which is known on amd64 only.
	Data   uint64
	Stores bool
	// Field is the offset that was added to a call's first argument, as in &object->field. It is 0 if not known, as on arm64.
	Field int32
	// Calls is set for a call and Jumps for a jump or branch. Continues says that the next instruction may follow.
	Calls, Jumps, Continues, Returns bool
}

// maxListing bounds the bytes of a function that [Listing] decodes.
const maxListing = 32 << 10

// Listing decodes the function that has the instruction at pc, as far as it can. Call it under memory.Guard.
func Listing(space *module.Space, mem *memory.Cache, pc uint64) (ops []Op) {
	w := walker{arch: FromSyscall(0, 0).arch, space: space, mem: mem}
	m := w.moduleAt(pc)
	if m == nil || w.arch == nil {
		return nil
	}
	f, ok := findFDE(m, pc-m.Bias)
	if !ok || f.end-f.start > maxListing {
		return nil
	}
	var pages armPages
	var offsets x86Offsets
	for at := f.start + m.Bias; at < f.end+m.Bias; {
		code := m.File.From(at - m.Bias)
		in := w.decode(code, at)
		if in.size == 0 {
			break
		}
		op := Op{PC: at, Next: at + uint64(in.size), Target: in.target, Calls: in.flow == flowCall, Returns: in.flow == flowReturn}
		op.Jumps = in.flow == flowJump || in.flow == flowBranch
		op.Continues = in.flow == flowOn || in.flow == flowCall || in.flow == flowBranch
		staysInside := f.start <= in.target-m.Bias && in.target-m.Bias < f.end
		switch {
		case op.Calls, op.Jumps && !staysInside:
			op.Field = offsets.call()
			if op.Import = w.importOf(m, in); op.Import == "" {
				op.Target = w.callee(in)
			}
		case op.Jumps:
		case runtime.GOARCH == "arm64":
			op.Data = pages.data(code, at)
		default:
			op.Data, op.Stores = dataAMD64(code, op.Next, m.Bias == 0)
			offsets.follow(code[:min(len(code), in.size)])
		}
		ops, at = append(ops, op), op.Next
	}
	return ops
}

// importOf names the function of another module that a call or jump leads to, through the PLT or straight through a slot.
func (w *walker) importOf(m *module.Module, in instruction) string {
	if in.slot == 0 && in.target != 0 {
		stub := in.target
		if in = w.instructionAt(stub); in == (instruction{size: 4}) { // a landing pad
			in = w.instructionAt(stub + 4)
		}
		if in.flow != flowJump {
			return ""
		}
	}
	if in.slot == 0 {
		return ""
	}
	return m.File.Import(in.slot - m.Bias)
}

// dataAMD64 returns the address in an instruction. A program that is loaded at a fixed address has them as plain numbers too.
func dataAMD64(code []byte, next uint64, fixed bool) (address uint64, stores bool) {
	const lowestAddress = 1 << 16
	c := memory.At(code[:min(len(code), maxInstruction-1)], 0)
	x := x86{reg: x86None, direct: x86None, base: x86None}
	x.readOperands(&c, x.readOpcode(&c))
	if x.base != x86RIP {
		if fixed && x.immediate >= lowestAddress {
			return uint64(x.immediate), false
		}
		return 0, false
	}
	const compare, increments = 7, 2
	switch op := x.opcode; {
	case x.page == 1:
		stores = slices.Contains([]byte{0xb0, 0xb1, 0xc0, 0xc1}, op) // cmpxchg, xadd
	case x.page != 0:
	case op == 0x80 || op == 0x81 || op == 0x83:
		stores = x.reg&7 != compare
	case op == 0xfe || op == 0xff:
		stores = x.reg&7 < increments
	default:
		stores = slices.Contains([]byte{0x00, 0x01, 0x08, 0x09, 0x20, 0x21, 0x28, 0x29, 0x86, 0x87, 0x88, 0x89, 0xc6, 0xc7}, op) // add, or, and, sub, xchg, mov
	}
	return next + uint64(x.displacement), stores
}

// armPages holds the page that adrp last put in each register.
type armPages [32]uint64

// data returns the address that an add completes from such a page.
func (p *armPages) data(code []byte, pc uint64) uint64 {
	c := memory.At(code, 0)
	switch word := armWord(c.Uint(4)); {
	case word&0x9f000000 == 0x90000000: // adrp
		p[word.field(0, 5)] = pc&^0xfff + uint64(word.signed(5, 19)<<14|word.field(29, 2)<<12)
	case word&0xffc00000 == 0x91000000 && p[word.field(5, 5)] != 0: // add
		return p[word.field(5, 5)] + uint64(word.field(10, 12))
	}
	return 0
}
