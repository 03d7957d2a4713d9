package debuginfo

import (
	"debug/dwarf"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

const (
	maxAbbrevTable = 256 << 10
	maxFields      = 256
)

// An abbrev is the layout of a kind of entry.
type abbrev struct {
	tag      dwarf.Tag
	children bool
	fields   []field
	// size is that of all fields, or -1 if it varies.
	size int
}

type abbrevKey struct {
	offset uint64
	format
}

// An abbrevTable is decoded only as far as the codes that are asked for.
type abbrevTable struct {
	format
	unread list
	// Compilers count up from 1. Any other code is in far.
	counted []*abbrev
	far     map[uint64]*abbrev
}

func (d *Data) abbrevTable(offset uint64, f format) *abbrevTable {
	key := abbrevKey{offset, f}
	if d.abbrevs[key] == nil {
		d.abbrevs[key] = &abbrevTable{format: f, unread: openList(d.abbrev, offset, maxAbbrevTable)}
	}
	return d.abbrevs[key]
}

// next reads an entry's code. It returns nil at the end of a list of children, and if c fails.
func (t *abbrevTable) next(c *memory.Cursor) *abbrev {
	code := c.ULEB()
	if code == 0 {
		return nil
	}
	for code > uint64(len(t.counted)) {
		if a := t.far[code]; a != nil {
			return a
		}
		if !t.readOne() {
			c.Fail()
			return nil
		}
	}
	return t.counted[code-1]
}

func (t *abbrevTable) readOne() bool {
	const longestField = 16
	c := t.unread.entry((maxFields + 1) * longestField)
	code := c.ULEB()
	a := &abbrev{tag: dwarf.Tag(c.ULEB()), children: c.U8() != 0, fields: make([]field, 0, 8)}
	for code != 0 && len(a.fields) < maxFields {
		attr, number := dwarf.Attr(c.ULEB()), c.ULEB()
		if attr == 0 {
			break
		}
		f := field{attr: attr, form: t.form(number)}
		switch {
		case f.encoding == encodedInAbbrev:
			f.constant = c.SLEB()
		case f.encoding < 0, f.class == classBlock, f.class == classAbsent:
			a.size = -1
		case a.size >= 0:
			a.size += int(f.encoding)
		}
		a.fields = append(a.fields, f)
	}
	switch {
	case code == 0 || len(a.fields) == maxFields || c.Failed():
		c.Fail()
		return false
	case code == uint64(len(t.counted))+1:
		t.counted = append(t.counted, a)
	case t.far == nil:
		t.far = map[uint64]*abbrev{code: a}
	default:
		t.far[code] = a
	}
	return true
}

// skip steps over the attributes of an entry.
func (f format) skip(c *memory.Cursor, a *abbrev) {
	if a.size >= 0 {
		c.Take(uint64(a.size))
		return
	}
	for _, field := range a.fields {
		f.read(c, field)
	}
}
