package cudadump

import (
	"path"
	"sort"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/report"
)

// A lineTable is a cubin's .debug_line. With -lineinfo there is no other DWARF, and inlined
// calls are told by two opcodes of NVIDIA's own, which debug/dwarf skips.
type lineTable struct {
	sequences []sequence
	names     []byte
	rows      int
}

// A sequence covers one text section.
type sequence struct {
	rows  []lineRow
	end   uint64
	files []string
}

type lineRow struct {
	address    uint64
	file, line uint32
	// caller is 0, or the number from 1 of the row whose inlined call this one is in.
	caller uint32
	// function is the offset of that inlined function's name.
	function uint32
}

// The opcodes of a line program, and then the extended ones.
const (
	opExtended, opCopy, opAdvancePC, opAdvanceLine, opSetFile, opConstAddPC, opFixedAdvancePC = 0, 1, 2, 3, 4, 8, 9

	opEndSequence, opSetAddress, opInlinedCall, opSetFunctionName = 1, 2, 0x90, 0x91
)

const (
	maxRows    = 2 << 20
	maxFiles   = 1 << 14
	maxPath    = 4 << 10
	maxInlined = 32
)

// A lineProgram holds the parameters in a program's header.
type lineProgram struct {
	step                   uint64
	lineBase               int8
	lineRange, firstOpcode byte
	operandCounts          []byte
	files                  []string
	namesBase              uint32
}

// readLines keeps what it could read before any damage.
func readLines(data, names []byte) lineTable {
	t := lineTable{names: names}
	for all := memory.At(data, 0); all.More(); {
		length, offsetSize := all.Length()
		c := all.Sub(length)
		if program, ok := readLineHeader(&c, offsetSize); ok {
			t.run(&c, program)
		}
	}
	return t
}

func readLineHeader(c *memory.Cursor, offsetSize int) (p lineProgram, ok bool) {
	version := c.Uint(2)
	h := c.Sub(c.Uint(offsetSize))
	if version < 2 || version > 4 { // ptxas writes 2
		return p, false
	}
	p.step = uint64(h.U8())
	if version == 4 {
		h.U8() // operations in an instruction
	}
	h.U8() // whether rows start statements
	p.lineBase, p.lineRange, p.firstOpcode = int8(h.U8()), h.U8(), h.U8()
	p.operandCounts = h.Take(uint64(p.firstOpcode - 1))
	folders := []string{""}
	for name := h.CString(); len(name) > 0 && len(folders) < maxFiles; name = h.CString() {
		folders = append(folders, string(name[:min(len(name), maxPath)]))
	}
	p.files = []string{""}
	for name := h.CString(); len(name) > 0 && len(p.files) < maxFiles; name = h.CString() {
		file, folder, _, _ := string(name), h.ULEB(), h.ULEB(), h.ULEB()
		if !path.IsAbs(file) && folder < uint64(len(folders)) {
			file = path.Join(folders[folder], file)
		}
		p.files = append(p.files, file)
	}
	if h.End()-h.Pos() == 4 {
		p.namesBase = uint32(h.Uint(4))
	}
	return p, !h.Failed() && p.lineRange != 0 && p.firstOpcode != 0
}

func (t *lineTable) run(c *memory.Cursor, p lineProgram) {
	var rows []lineRow
	row := lineRow{file: 1, line: 1}
	for c.More() && t.rows+len(rows) < maxRows {
		switch op := c.U8(); {
		case op >= p.firstOpcode:
			row.address += p.step * uint64((op-p.firstOpcode)/p.lineRange)
			row.line += uint32(int(p.lineBase) + int((op-p.firstOpcode)%p.lineRange))
			rows = append(rows, row)
		case op == opCopy:
			rows = append(rows, row)
		case op == opAdvancePC:
			row.address += p.step * c.ULEB()
		case op == opConstAddPC:
			row.address += p.step * uint64((255-p.firstOpcode)/p.lineRange)
		case op == opFixedAdvancePC:
			row.address += c.Uint(2)
		case op == opAdvanceLine:
			row.line += uint32(c.SLEB())
		case op == opSetFile:
			row.file = uint32(c.ULEB())
		case op == opExtended:
			switch operands := c.Sub(c.ULEB()); operands.U8() {
			case opSetAddress:
				row.address = operands.Uint(8)
			case opInlinedCall:
				row.caller, row.function = uint32(operands.ULEB()), p.namesBase+uint32(operands.ULEB())
			case opSetFunctionName:
				row.function = p.namesBase + uint32(operands.ULEB())
			case opEndSequence:
				if len(rows) > 0 && rows[0].address != 0 { // else its code is not loaded
					t.sequences = append(t.sequences, sequence{rows: rows, end: row.address, files: p.files})
					t.rows += len(rows)
				}
				rows, row = nil, lineRow{file: 1, line: 1}
			}
		default:
			for range p.operandCounts[op-1] {
				c.ULEB()
			}
		}
	}
}

// at returns the inlined calls at an address, and then always one frame with no function.
func (t *lineTable) at(address uint64) []report.Frame {
	for _, s := range t.sequences {
		if s.rows[0].address <= address && address < s.end {
			next := sort.Search(len(s.rows), func(i int) bool { return s.rows[i].address > address })
			return t.frames(s, s.rows[max(next-1, 0)])
		}
	}
	return []report.Frame{{}}
}

func (t *lineTable) frames(s sequence, row lineRow) (frames []report.Frame) {
	for {
		frame := report.Frame{Line: int(row.line)}
		if uint64(row.file) < uint64(len(s.files)) {
			frame.File = s.files[row.file]
		}
		if row.caller == 0 {
			return append(frames, frame)
		}
		name := memory.At(t.names, uint64(row.function))
		frame.Function, frame.Inlined = functionName(string(name.CString())), true
		if frames = append(frames, frame); uint64(row.caller) > uint64(len(s.rows)) || len(frames) == maxInlined {
			return append(frames, report.Frame{})
		}
		row = s.rows[row.caller-1]
	}
}
