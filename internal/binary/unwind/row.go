package unwind

import "github.com/hangwatch/hangwatch/internal/binary/memory"

// A rule says how to get a value in the caller's frame.
type rule struct {
	kind ruleKind
	reg  int
	// offset is from the CFA, or from reg.
	offset int64
	expr   []byte
}

type ruleKind uint8

const (
	ruleUnset      ruleKind = iota // the ABI's default
	ruleUndefined                  // lost; for the return address, there is no caller
	ruleSame                       // not changed
	ruleSaved                      // in memory at CFA+offset
	ruleOffset                     // CFA+offset
	ruleRegister                   // reg+offset
	ruleSavedAt                    // in memory at the result of expr
	ruleExpression                 // the result of expr
)

// A row says how to get the caller's registers at one instruction. Its CFA, the
// canonical frame address, is the stack pointer before the call.
type row struct {
	cfa  rule
	regs [columns]rule
	link int // the column of the return address
}

// entryRow is the row at a function's first instruction.
func (a *arch) entryRow() *row {
	r := &row{cfa: rule{kind: ruleRegister, reg: a.sp, offset: a.pushed}, link: a.link}
	if a.pushed != 0 {
		r.regs[a.link] = rule{kind: ruleSaved, offset: -a.pushed}
	}
	return r
}

// Call frame instructions (DW_CFA_*). The first three hold an operand in their low bits.
const (
	cfaAdvance = 0x40
	cfaOffset  = 0x80
	cfaRestore = 0xc0

	cfaNop             = 0x00
	cfaSetLoc          = 0x01
	cfaAdvance1        = 0x02
	cfaAdvance2        = 0x03
	cfaAdvance4        = 0x04
	cfaOffsetExtended  = 0x05
	cfaRestoreExtended = 0x06
	cfaUndefined       = 0x07
	cfaSameValue       = 0x08
	cfaRegister        = 0x09
	cfaRememberState   = 0x0a
	cfaRestoreState    = 0x0b
	cfaDefine          = 0x0c
	cfaDefineRegister  = 0x0d
	cfaDefineOffset    = 0x0e
	cfaDefineExpr      = 0x0f
	cfaExpression      = 0x10
	cfaOffsetSigned    = 0x11
	cfaDefineSigned    = 0x12
	cfaDefineOffsetSF  = 0x13
	cfaValOffset       = 0x14
	cfaValOffsetSigned = 0x15
	cfaValExpression   = 0x16
	cfaNegateRAStatePC = 0x2c
	cfaNegateRAState   = 0x2d
	cfaArgsSize        = 0x2e
	cfaNegativeOffset  = 0x2f

	maxRemembered = 64
)

// A rowBuilder runs call frame instructions.
type rowBuilder struct {
	*fde
	row, initial row
	remembered   []row
	loc          uint64
}

// rowAt returns the row for an address of the function, or nil if its description is malformed.
func (f *fde) rowAt(addr uint64) *row {
	b := rowBuilder{fde: f, row: row{link: int(f.link)}, loc: f.start}
	for _, c := range [...]memory.Cursor{f.program, f.body} {
		for b.initial = b.row; c.More() && b.loc <= addr; {
			b.run(&c)
		}
		if c.Failed() {
			return nil
		}
	}
	if b.row.cfa.kind == ruleUnset {
		return nil
	}
	return new(b.row)
}

func (b *rowBuilder) set(reg uint64, r rule) {
	if reg < columns {
		b.row.regs[reg] = r
	}
}

// run runs one instruction.
func (b *rowBuilder) run(c *memory.Cursor) {
	op, operand := c.U8(), uint64(0)
	if op >= cfaAdvance {
		op, operand = op&0xc0, uint64(op&0x3f)
	}
	unsigned := func() int64 { return int64(c.ULEB()) * b.dataAlign }
	signed := func() int64 { return c.SLEB() * b.dataAlign }
	switch cfa := &b.row.cfa; op {
	case cfaNop, cfaNegateRAState, cfaNegateRAStatePC: // signatures are always masked off
	case cfaArgsSize:
		c.ULEB()
	case cfaSetLoc:
		b.loc = readPointer(c, b.encoding, b.table.addr)
	case cfaAdvance:
		b.loc += operand * b.codeAlign
	case cfaAdvance1, cfaAdvance2, cfaAdvance4:
		b.loc += c.Uint(1<<(op-cfaAdvance1)) * b.codeAlign

	case cfaOffset:
		b.set(operand, rule{kind: ruleSaved, offset: unsigned()})
	case cfaOffsetExtended:
		b.set(c.ULEB(), rule{kind: ruleSaved, offset: unsigned()})
	case cfaOffsetSigned:
		b.set(c.ULEB(), rule{kind: ruleSaved, offset: signed()})
	case cfaNegativeOffset:
		b.set(c.ULEB(), rule{kind: ruleSaved, offset: -unsigned()})
	case cfaValOffset:
		b.set(c.ULEB(), rule{kind: ruleOffset, offset: unsigned()})
	case cfaValOffsetSigned:
		b.set(c.ULEB(), rule{kind: ruleOffset, offset: signed()})
	case cfaUndefined:
		b.set(c.ULEB(), rule{kind: ruleUndefined})
	case cfaSameValue:
		b.set(c.ULEB(), rule{kind: ruleSame})
	case cfaRegister:
		b.set(c.ULEB(), rule{kind: ruleRegister, reg: int(c.ULEB())})
	case cfaExpression:
		b.set(c.ULEB(), rule{kind: ruleSavedAt, expr: c.Take(c.ULEB())})
	case cfaValExpression:
		b.set(c.ULEB(), rule{kind: ruleExpression, expr: c.Take(c.ULEB())})
	case cfaRestore, cfaRestoreExtended:
		if op == cfaRestoreExtended {
			operand = c.ULEB()
		}
		b.set(operand, b.initial.regs[operand%columns])

	case cfaDefine:
		*cfa = rule{kind: ruleRegister, reg: int(c.ULEB()), offset: int64(c.ULEB())}
	case cfaDefineSigned:
		*cfa = rule{kind: ruleRegister, reg: int(c.ULEB()), offset: signed()}
	case cfaDefineRegister:
		cfa.kind, cfa.reg = ruleRegister, int(c.ULEB())
	case cfaDefineOffset:
		cfa.offset = int64(c.ULEB())
	case cfaDefineOffsetSF:
		cfa.offset = signed()
	case cfaDefineExpr:
		cfa.kind, cfa.expr = ruleExpression, c.Take(c.ULEB())

	case cfaRememberState:
		if b.remembered = append(b.remembered, b.row); len(b.remembered) > maxRemembered {
			c.Fail()
		}
	case cfaRestoreState:
		if last := len(b.remembered) - 1; last >= 0 {
			b.row, b.remembered = b.remembered[last], b.remembered[:last]
		} else {
			c.Fail()
		}
	default:
		c.Fail()
	}
}
