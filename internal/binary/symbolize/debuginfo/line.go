package debuginfo

import (
	"path"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A lineTable maps a unit's addresses to its source.
type lineTable struct {
	// base is the folder that the compiler ran in.
	base    string
	dirs    []sourceName
	files   []sourceName
	text    func(value) string
	header  lineHeader
	program memory.Cursor
}

type sourceName struct {
	name value
	dir  uint64
}

type lineRow struct {
	addr       uint64
	file, line uint32
}

// Opcodes of a line program (DW_LNS_*, DW_LNE_*), and kinds of column in its header (DW_LNCT_*).
const (
	lineExtended     = 0
	lineCopy         = 1
	lineAdvancePC    = 2
	lineAdvanceLine  = 3
	lineSetFile      = 4
	lineConstAddPC   = 8
	lineFixedAdvance = 9

	lineEndSequence = 1
	lineSetAddress  = 2

	columnPath      = 1
	columnDirectory = 2
)

// A lineHeader holds the parameters of a line program.
type lineHeader struct {
	step                 uint64
	lineBase             int8
	lineRange, firstCode byte
	operandCounts        []byte
}

func (u *unit) lineTable() *lineTable {
	if u.lines == nil {
		u.lines = new(lineTable)
		if v := u.root.lineTable; v.class != classAbsent && !u.lines.read(u, v.n) {
			u.data.damaged(".debug_line", v.n)
			*u.lines = lineTable{}
		}
	}
	return u.lines
}

func (t *lineTable) read(u *unit, offset uint64) bool {
	c, size := record(u.data.line, offset)
	f := format{int(c.Uint(2)), size}
	if f.version >= 5 {
		c.Take(2) // the sizes of an address and a segment
	}
	head := c.Sub(c.Uint(size))
	h := lineHeader{step: uint64(head.U8())}
	if f.version >= 4 {
		head.U8() // operations in an instruction
	}
	head.U8() // whether rows start statements
	h.lineBase, h.lineRange, h.firstCode = int8(head.U8()), head.U8(), head.U8()
	h.operandCounts = head.Take(uint64(h.firstCode - 1))

	t.base = u.text(u.root.directory, u.body)
	t.text = func(v value) string { return u.text(v, head) }
	if f.version >= 5 {
		t.dirs = f.readNames(&head)
		t.files = f.readNames(&head)
	} else {
		t.dirs = readOldNames(&head, false)
		t.files = readOldNames(&head, true)
	}
	t.header, t.program = h, c
	isKnownVersion := f.version >= 2 && f.version <= 5
	return !head.Failed() && isKnownVersion && h.lineRange != 0 && h.firstCode != 0
}

func (f format) readNames(c *memory.Cursor) (names []sourceName) {
	type column struct {
		kind uint64
		form form
	}
	columns := make([]column, c.U8())
	for i := range columns {
		columns[i] = column{c.ULEB(), f.form(c.ULEB())}
	}
	for count := c.ULEB(); count > 0 && !c.Failed(); count-- {
		var name sourceName
		start := c.Pos()
		for _, column := range columns {
			switch v := f.read(c, field{form: column.form}); column.kind {
			case columnPath:
				name.name = v
			case columnDirectory:
				name.dir = v.n
			}
		}
		if names = append(names, name); c.Pos() == start {
			c.Fail()
		}
	}
	return names
}

// readOldNames reads a list of DWARF 4 and before, which counts from 1.
func readOldNames(c *memory.Cursor, files bool) []sourceName {
	for names := []sourceName{{}}; ; {
		name := sourceName{name: value{classInlineString, c.Pos()}}
		if len(c.CString()) == 0 {
			return names
		}
		if files {
			name.dir, _, _ = c.ULEB(), c.ULEB(), c.ULEB()
		}
		names = append(names, name)
	}
}

// find returns the file and line of the code at each of the sorted addrs. It
// keeps no other rows: link-time optimization makes units with millions.
func (t *lineTable) find(addrs []uint64) (places []Call, ok bool) {
	search := rowSearch{addrs: addrs, found: make([]lineRow, len(addrs)), left: len(addrs)}
	places = make([]Call, len(addrs))
	if !t.run(&search) {
		return places, false
	}
	for i, row := range search.found {
		if row.addr != 0 {
			places[i] = Call{File: t.file(uint64(row.file)), Line: max(int(int32(row.line)), 0)}
		}
	}
	return places, true
}

// A rowSearch is given a program's rows, which come in sequences of rising addresses.
type rowSearch struct {
	addrs []uint64
	found []lineRow // with address 0 until it is found
	left  int

	inSequence bool
	last       lineRow
	// next is the index of the first address that the sequence has not passed.
	next int
}

func (s *rowSearch) add(row lineRow) {
	if !s.inSequence {
		s.inSequence = true
		if s.next, _ = slices.BinarySearch(s.addrs, row.addr); isDiscarded(row.addr) {
			s.next = len(s.addrs)
		}
	}
	for ; s.next < len(s.addrs) && s.addrs[s.next] < row.addr; s.next++ {
		if s.found[s.next].addr == 0 {
			s.found[s.next] = s.last
			s.left--
		}
	}
	s.last = row
}

// run stops after the sequence that holds the last address, and reports whether the program is sound.
func (t *lineTable) run(search *rowSearch) bool {
	c, h := t.program, t.header
	row := lineRow{file: 1, line: 1}
	for c.More() {
		switch op := c.U8(); {
		case op >= h.firstCode:
			row.addr += h.step * uint64((op-h.firstCode)/h.lineRange)
			row.line += uint32(int(h.lineBase) + int((op-h.firstCode)%h.lineRange))
			search.add(row)
		case op == lineCopy:
			search.add(row)
		case op == lineAdvancePC:
			row.addr += h.step * c.ULEB()
		case op == lineConstAddPC:
			row.addr += h.step * uint64((255-h.firstCode)/h.lineRange)
		case op == lineFixedAdvance:
			row.addr += c.Uint(2)
		case op == lineAdvanceLine:
			row.line += uint32(c.SLEB())
		case op == lineSetFile:
			row.file = uint32(c.ULEB())
		case op == lineExtended:
			switch extended := c.Sub(c.ULEB()); extended.U8() {
			case lineSetAddress:
				row.addr = extended.Uint(8)
			case lineEndSequence:
				if search.add(row); search.left == 0 {
					return true
				}
				search.inSequence, row = false, lineRow{file: 1, line: 1}
			}
		default:
			for range h.operandCounts[op-1] {
				c.ULEB()
			}
		}
	}
	return !c.Failed() && !search.inSequence
}

// file returns the path of a source file, absolute if the compiler said enough.
func (t *lineTable) file(index uint64) string {
	if index >= uint64(len(t.files)) {
		return ""
	}
	f := t.files[index]
	name := t.text(f.name)
	if name == "" {
		return ""
	}
	// Folder 0 is the base itself.
	if !path.IsAbs(name) && f.dir != 0 && f.dir < uint64(len(t.dirs)) {
		name = path.Join(t.text(t.dirs[f.dir].name), name)
	}
	if !path.IsAbs(name) {
		name = path.Join(t.base, name)
	}
	return path.Clean(name)
}
