package unwind

import (
	"errors"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// The DWARF operations (DW_OP_*) that may appear in unwind tables.
const (
	opDeref      = 0x06
	opConst1u    = 0x08
	opConst8s    = 0x0f
	opConstu     = 0x10
	opConsts     = 0x11
	opDup        = 0x12
	opDrop       = 0x13
	opOver       = 0x14
	opPick       = 0x15
	opSwap       = 0x16
	opRot        = 0x17
	opAbs        = 0x19
	opAnd        = 0x1a
	opDiv        = 0x1b
	opMinus      = 0x1c
	opMod        = 0x1d
	opMul        = 0x1e
	opNeg        = 0x1f
	opNot        = 0x20
	opOr         = 0x21
	opPlus       = 0x22
	opPlusUconst = 0x23
	opShl        = 0x24
	opShr        = 0x25
	opShra       = 0x26
	opXor        = 0x27
	opBra        = 0x28
	opEq         = 0x29
	opGe         = 0x2a
	opGt         = 0x2b
	opLe         = 0x2c
	opLt         = 0x2d
	opNe         = 0x2e
	opSkip       = 0x2f
	opLit0       = 0x30
	opLit31      = 0x4f
	opBreg0      = 0x70
	opBreg31     = 0x8f
	opBregx      = 0x92
	opDerefSize  = 0x94
	opNop        = 0x96

	maxOperations = 256
)

var (
	errMalformed       = errors.New("the unwind tables are malformed")
	errUnknownRegister = errors.New("a register that the unwind tables need is not known")
)

// An evaluator is DWARF's stack machine. Any fault fails its cursor.
type evaluator struct {
	code  memory.Cursor
	stack []uint64
	regs  *Regs
	mem   *memory.Cache
}

// evaluate runs an expression, with the given values on its stack.
func evaluate(expr []byte, regs *Regs, mem *memory.Cache, stack ...uint64) (uint64, error) {
	e := evaluator{code: memory.At(expr, 0), stack: stack, regs: regs, mem: mem}
	for n := 0; e.code.More(); n++ {
		if n == maxOperations {
			return 0, errMalformed
		}
		if err := e.run(e.code.U8()); err != nil {
			return 0, err
		}
	}
	if result := e.pop(); !e.code.Failed() {
		return result, nil
	}
	return 0, errMalformed
}

func (e *evaluator) push(values ...uint64) { e.stack = append(e.stack, values...) }

func (e *evaluator) peek(depth int) uint64 {
	if depth >= len(e.stack) {
		e.code.Fail()
		return 0
	}
	return e.stack[len(e.stack)-1-depth]
}

func (e *evaluator) pop() uint64 {
	top := e.peek(0)
	e.stack = e.stack[:max(len(e.stack)-1, 0)]
	return top
}

func (e *evaluator) run(op byte) error {
	c := &e.code
	switch {
	case op >= opLit0 && op <= opLit31:
		e.push(uint64(op - opLit0))
	case op >= opConst1u && op <= opConst8s:
		if size := 1 << ((op - opConst1u) / 2); op&1 == 0 {
			e.push(c.Uint(size))
		} else {
			e.push(uint64(c.Int(size)))
		}
	case op >= opBreg0 && op <= opBreg31:
		return e.pushRegister(int(op - opBreg0))
	case op == opBregx:
		return e.pushRegister(int(c.ULEB()))
	case op == opDeref:
		return e.load(8)
	case op == opDerefSize:
		return e.load(int(c.U8()))
	default:
		e.compute(op)
	}
	return nil
}

func (e *evaluator) pushRegister(reg int) error {
	value, ok := e.regs.get(reg)
	// The PLT's expression reads rip, which has the return address's number.
	if a := e.regs.arch; reg == a.link && a.pushed != 0 {
		value, ok = e.regs.pc, true
	}
	if !ok {
		return errUnknownRegister
	}
	e.push(value + uint64(e.code.SLEB()))
	return nil
}

func (e *evaluator) load(size int) error {
	data, err := e.mem.Bytes(e.pop(), size)
	c := memory.At(data, 0)
	e.push(c.Uint(size))
	return err
}

func (e *evaluator) compute(op byte) {
	switch c := &e.code; op {
	case opNop:
	case opConstu:
		e.push(c.ULEB())
	case opConsts:
		e.push(uint64(c.SLEB()))
	case opDup:
		e.push(e.peek(0))
	case opOver:
		e.push(e.peek(1))
	case opPick:
		e.push(e.peek(int(c.U8())))
	case opDrop:
		e.pop()
	case opSwap:
		e.push(e.pop(), e.pop())
	case opRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top, third, second)
	case opAbs:
		n := int64(e.pop())
		e.push(uint64(max(n, -n)))
	case opNeg:
		e.push(-e.pop())
	case opNot:
		e.push(^e.pop())
	case opPlusUconst:
		e.push(e.pop() + c.ULEB())
	case opSkip, opBra:
		if distance := c.Int(2); op == opSkip || e.pop() != 0 {
			c.Seek(c.Pos() + uint64(distance))
		}
	default:
		right, left := e.pop(), e.pop()
		result, ok := binary(op, left, right)
		if e.push(result); !ok {
			c.Fail()
		}
	}
}

func binary(op byte, a, b uint64) (uint64, bool) {
	if b == 0 && (op == opDiv || op == opMod) {
		return 0, false
	}
	switch op {
	case opAnd:
		return a & b, true
	case opOr:
		return a | b, true
	case opXor:
		return a ^ b, true
	case opPlus:
		return a + b, true
	case opMinus:
		return a - b, true
	case opMul:
		return a * b, true
	case opDiv:
		return uint64(int64(a) / int64(b)), true
	case opMod:
		return a % b, true
	case opShl:
		return a << b, true
	case opShr:
		return a >> b, true
	case opShra:
		return uint64(int64(a) >> b), true
	case opEq, opGe, opGt, opLe, opLt, opNe:
		x, y := int64(a), int64(b)
		if [...]bool{x == y, x >= y, x > y, x <= y, x < y, x != y}[op-opEq] {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}
