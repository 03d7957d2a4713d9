package debuginfo

import (
	"debug/dwarf"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A format is what the sizes of values depend on.
type format struct{ version, offsetSize int }

// A unit is a compilation unit, or a part that dwz has taken out of several.
type unit struct {
	format
	data    *Data
	offset  uint64
	body    memory.Cursor // at the root entry
	abbrevs *abbrevTable
	root    entry

	tree  *tree
	lines *lineTable
}

// Unit types (DW_UT_*) with more in their headers.
const (
	unitType     = 2
	unitSkeleton = 4
)

// unitAt returns the unit that starts at an offset, or nil.
func (d *Data) unitAt(offset uint64) *unit {
	u, ok := d.units[offset]
	if !ok {
		if u = d.readUnit(offset); u == nil {
			d.damaged(".debug_info", offset)
		}
		d.units[offset] = u
	}
	return u
}

func (d *Data) readUnit(offset uint64) *unit {
	c, size := record(d.info, offset)
	u := &unit{data: d, offset: offset, format: format{int(c.Uint(2)), size}}
	var kind, addressSize byte
	var abbrevOffset uint64
	if u.version >= 5 {
		kind, addressSize, abbrevOffset = c.U8(), c.U8(), c.Uint(size)
	} else {
		abbrevOffset, addressSize = c.Uint(size), c.U8()
	}
	switch kind {
	case unitType:
		c.Take(8 + uint64(size))
	case unitSkeleton:
		c.Take(8)
	}
	if c.Failed() || u.version < 2 || u.version > 5 || addressSize != 8 {
		return nil
	}
	u.body, u.abbrevs = c, d.abbrevTable(abbrevOffset, u.format)
	if u.read(&c, u.abbrevs.next(&c), &u.root); c.Failed() {
		return nil
	}
	return u
}

// findNextUnit extends d.starts, if the section has more.
func (d *Data) findNextUnit() bool {
	c, _ := record(d.info, d.starts[len(d.starts)-1])
	if c.Failed() || !c.More() {
		return false
	}
	d.starts = append(d.starts, c.End())
	return true
}

// unitAround returns the unit that holds an offset, or nil.
func (d *Data) unitAround(offset uint64) *unit {
	for d.starts[len(d.starts)-1] <= offset {
		if !d.findNextUnit() {
			return nil
		}
	}
	i, _ := slices.BinarySearch(d.starts, offset+1)
	return d.unitAt(d.starts[i-1])
}

// An entry holds those attributes of a debugging information entry that matter here.
type entry struct {
	tag                   dwarf.Tag
	name, linkageName     value
	origin                value // the entry that this one completes
	sibling               value
	low, high, ranges     value
	callFile, callLine    value
	lineTable, directory  value
	addrBase, stringsBase value
	rangesBase            value
}

const attrMIPSLinkageName dwarf.Attr = 0x2007

// read decodes the attributes that follow an abbreviation's code.
func (u *unit) read(c *memory.Cursor, a *abbrev, e *entry) {
	if a == nil {
		c.Fail()
		return
	}
	*e = entry{tag: a.tag}
	for _, field := range a.fields {
		v := u.format.read(c, field)
		switch field.attr {
		case dwarf.AttrName:
			e.name = v
		case dwarf.AttrLinkageName, attrMIPSLinkageName:
			e.linkageName = v
		case dwarf.AttrAbstractOrigin, dwarf.AttrSpecification:
			e.origin = v
		case dwarf.AttrSibling:
			e.sibling = v
		case dwarf.AttrLowpc:
			e.low = v
		case dwarf.AttrHighpc:
			e.high = v
		case dwarf.AttrRanges:
			e.ranges = v
		case dwarf.AttrCallFile:
			e.callFile = v
		case dwarf.AttrCallLine:
			e.callLine = v
		case dwarf.AttrStmtList:
			e.lineTable = v
		case dwarf.AttrCompDir:
			e.directory = v
		case dwarf.AttrAddrBase:
			e.addrBase = v
		case dwarf.AttrStrOffsetsBase:
			e.stringsBase = v
		case dwarf.AttrRnglistsBase:
			e.rangesBase = v
		}
	}
}

func (u *unit) entryAt(offset uint64) (e entry, ok bool) {
	c := u.body
	c.Seek(offset)
	u.read(&c, u.abbrevs.next(&c), &e)
	return e, !c.Failed() && offset >= u.body.Pos()
}

// follow returns the unit and offset of the entry that a reference names. The unit may be nil.
func (u *unit) follow(ref value) (*unit, uint64) {
	switch {
	case ref.class == classUnitRef:
		return u, u.offset + ref.n
	case ref.class == classFileRef:
		return u.data.unitAround(ref.n), ref.n
	case ref.class == classSupplementRef && u.data.supplement != nil:
		return u.data.supplement.unitAround(ref.n), ref.n
	}
	return nil, 0
}

// text returns a string attribute, or "". within holds it if it is stored in place.
func (u *unit) text(v value, within memory.Cursor) string {
	const longest = 64 << 10
	switch d := u.data; {
	case v.class == classInlineString:
		within.Seek(v.n)
	case v.class == classString:
		within = open(d.str, v.n, longest)
	case v.class == classLineString:
		within = open(d.lineStr, v.n, longest)
	case v.class == classSupplementString && d.supplement != nil:
		within = open(d.supplement.str, v.n, longest)
	case v.class == classStringIndex:
		c := open(d.strOffsets, u.root.stringsBase.n+v.n*uint64(u.offsetSize), 8)
		if within = open(d.str, c.Uint(u.offsetSize), longest); c.Failed() {
			return ""
		}
	default:
		return ""
	}
	text := within.CString()
	return string(text[:min(len(text), longest)])
}

func (u *unit) address(v value) uint64 {
	if v.class != classAddressIndex {
		return v.n
	}
	c := open(u.data.addr, u.root.addrBase.n+8*v.n, 8)
	return c.Uint(8)
}
