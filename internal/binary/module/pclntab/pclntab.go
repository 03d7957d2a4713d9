// Package pclntab reads the table that Go 1.20 and later keep for their own
// tracebacks, and that survives stripping. Unlike debug/gosym it gives frame
// sizes and inlined calls, and decodes only the functions that are asked for.
package pclntab

import (
	"sort"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// Magic starts a table.
const Magic = "\xf1\xff\xff\xff\x00\x00"

// Offsets in the runtime's _func.
const (
	funcName      = 4
	funcSP        = 16
	funcFile      = 20
	funcLine      = 24
	funcPCCount   = 28
	funcUnit      = 32
	funcFlags     = 41
	funcDataCount = 43
	funcSize      = 44
)

// Words of the runtime's moduledata.
const (
	moduleNames    = 1
	moduleMinPC    = 20
	moduleText     = 22
	moduleFuncData = 40
)

const (
	inlineIndexTable = 2 // PCDATA_InlTreeIndex
	inlineTreeData   = 3 // FUNCDATA_InlTree
	inlinedCallSize  = 16
	maxInlineDepth   = 256
)

// A Table describes the Go functions of one file. A nil table has none.
type Table struct {
	text, quantum                      uint64
	count                              int
	names, units, files, values, funcs []byte
	funcData                           []byte
}

// Plausible reports whether data starts as a table for a 64-bit machine does.
func Plausible(data []byte) bool {
	return len(data) > 8 && string(data[:6]) == Magic && (data[6] == 1 || data[6] == 4) && data[7] == 8
}

// New reads the table in data, which is loaded at addr, or returns nil.
// moduledata is the runtime's record of it, and from gives the bytes at an address.
func New(data []byte, addr uint64, moduledata []byte, from func(addr uint64) []byte) *Table {
	if !Plausible(data) {
		return nil
	}
	word := func(i uint64) uint64 { return number(moduledata, 8*i, 8) }
	header := memory.At(data, 32)
	part := func() []byte { return data[min(header.Uint(8), uint64(len(data))):] }
	t := &Table{text: word(moduleText), quantum: uint64(data[6])}
	t.names, t.units, t.files, t.values, t.funcs = part(), part(), part(), part(), part()
	count := number(data, 8, 8)
	if word(moduleNames) != addr+number(data, 32, 8) || count >= uint64(len(t.funcs))/8 {
		return nil
	}
	if t.count = int(count); word(moduleMinPC) != t.entry(0) {
		return nil
	}
	// From Go 1.26 on the functions' data ends the table, and the next word says where.
	funcData := word(moduleFuncData)
	for i := uint64(moduleFuncData); i < moduleFuncData+8; i++ {
		if word(i) > addr && word(i) < word(i+1) && word(i+1) == addr+uint64(len(data)) {
			funcData = word(i)
		}
	}
	t.funcData = from(funcData)
	return t
}

func number(data []byte, offset uint64, size int) uint64 {
	c := memory.At(data, offset)
	return c.Uint(size)
}

func text(data []byte, offset uint64) []byte {
	c := memory.At(data, offset)
	return c.CString()
}

func (t *Table) entry(i int) uint64 { return t.text + number(t.funcs, 8*uint64(i), 4) }

func (t *Table) function(i int) Func {
	return Func{Entry: t.entry(i), End: t.entry(i + 1), table: t, record: number(t.funcs, 8*uint64(i)+4, 4)}
}

// Find returns the function that holds pc.
func (t *Table) Find(pc uint64) (Func, bool) {
	if t == nil || pc < t.entry(0) || pc >= t.entry(t.count) {
		return Func{}, false
	}
	fn := t.function(sort.Search(t.count, func(i int) bool { return t.entry(i+1) > pc }))
	// Go's own linker lists C functions too, with no tables.
	return fn, fn.field(funcSP) != 0
}

// Named returns the function with a name such as "runtime.main".
func (t *Table) Named(name string) (Func, bool) {
	for i := 0; t != nil && i < t.count; i++ {
		if fn := t.function(i); string(text(t.names, fn.field(funcName))) == name {
			return fn, true
		}
	}
	return Func{}, false
}

// A Func is a Go function. Its addresses are the file's.
type Func struct {
	Entry, End uint64
	table      *Table
	record     uint64
}

func (f Func) field(offset uint64) uint64 { return number(f.table.funcs, f.record+offset, 4) }

// Name returns the function's name, with its package's path.
func (f Func) Name() string { return string(text(f.table.names, f.field(funcName))) }

// Outermost reports whether the function has no caller, as goexit and mstart have none.
func (f Func) Outermost() bool { return number(f.table.funcs, f.record+funcFlags, 1)&1 != 0 }

// SwitchesStack reports whether the function may run on another stack than its caller.
func (f Func) SwitchesStack() bool { return number(f.table.funcs, f.record+funcFlags, 1)&2 != 0 }

// FrameSize returns how far the function has moved the stack pointer at pc.
func (f Func) FrameSize(pc uint64) (uint64, bool) { return f.value(f.field(funcSP), pc) }

// value looks pc up in a table of runs, in which a negative value means none.
func (f Func) value(offset, pc uint64) (uint64, bool) {
	value, end := int32(-1), f.Entry
	for c := memory.At(f.table.values, offset); offset != 0 && c.More(); {
		delta := uint32(c.ULEB())
		if delta == 0 && end != f.Entry {
			break
		}
		value += int32(-(delta & 1) ^ delta>>1)
		if end += c.ULEB() * f.table.quantum; pc < end {
			return uint64(value), value >= 0
		}
	}
	return 0, false
}

// A Call is a place in a function's source.
type Call struct {
	Function, File string
	Line           int
}

// Calls returns the calls that are inlined at pc, innermost first, and then the function itself.
func (f Func) Calls(pc uint64) []Call {
	var calls []Call
	for len(calls) < maxInlineDepth {
		name, parent, ok := f.inlined(pc)
		if !ok {
			break
		}
		calls, pc = append(calls, f.call(name, pc)), parent
	}
	return append(calls, f.call(f.Name(), pc))
}

func (f Func) call(name string, pc uint64) Call {
	index, hasFile := f.value(f.field(funcFile), pc)
	line, hasLine := f.value(f.field(funcLine), pc)
	if !hasFile || !hasLine {
		return Call{Function: name}
	}
	file := text(f.table.files, number(f.table.units, 4*(f.field(funcUnit)+index), 4))
	return Call{Function: name, File: string(file), Line: int(line)}
}

// inlined returns the innermost call that is inlined at pc, and an address at its call site.
func (f Func) inlined(pc uint64) (name string, parent uint64, ok bool) {
	tables := f.field(funcPCCount)
	if tables <= inlineIndexTable || number(f.table.funcs, f.record+funcDataCount, 1) <= inlineTreeData {
		return "", 0, false
	}
	index, ok := f.value(f.field(funcSize+4*inlineIndexTable), pc)
	c := memory.At(f.table.funcData, f.field(funcSize+4*(tables+inlineTreeData))+inlinedCallSize*index+4)
	nameOffset, parent := c.Uint(4), f.Entry+c.Uint(4)
	if !ok || c.Failed() || parent >= f.End {
		return "", 0, false
	}
	return string(text(f.table.names, nameOffset)), parent, true
}
