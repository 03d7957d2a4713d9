package debuginfo

import (
	"debug/dwarf"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A value is an attribute that has not been looked up in other sections yet.
type value struct {
	class class
	n     uint64
}

type class uint8

const (
	classAbsent class = iota
	classNumber
	classBlock
	classAddress
	classAddressIndex
	classInlineString // n is its offset
	classString
	classLineString
	classSupplementString
	classStringIndex
	classUnitRef
	classFileRef
	classSupplementRef
	classListIndex
)

// An encoding is a number of bytes, or one of these.
const (
	encodedOffset = -1 - iota
	encodedULEB
	encodedSLEB
	encodedString
	encodedInAbbrev
	encodedIndirect
)

// A form says how an attribute is stored. For a block, the encoding is that of its length.
type form struct {
	class    class
	encoding int8
}

const formRefAddr = 0x10

// forms is indexed by DW_FORM_*.
var forms = [...]form{
	0x01: {classAddress, 8},
	0x03: {classBlock, 2},
	0x04: {classBlock, 4},
	0x05: {classNumber, 2},
	0x06: {classNumber, 4},
	0x07: {classNumber, 8},
	0x08: {classInlineString, encodedString},
	0x09: {classBlock, encodedULEB},
	0x0a: {classBlock, 1},
	0x0b: {classNumber, 1},
	0x0c: {classNumber, 1}, // flag
	0x0d: {classNumber, encodedSLEB},
	0x0e: {classString, encodedOffset},
	0x0f: {classNumber, encodedULEB},
	0x10: {classFileRef, encodedOffset},
	0x11: {classUnitRef, 1},
	0x12: {classUnitRef, 2},
	0x13: {classUnitRef, 4},
	0x14: {classUnitRef, 8},
	0x15: {classUnitRef, encodedULEB},
	0x16: {classNumber, encodedIndirect},
	0x17: {classNumber, encodedOffset},
	0x18: {classBlock, encodedULEB}, // exprloc
	0x19: {classNumber, 0},          // flag_present
	0x1a: {classStringIndex, encodedULEB},
	0x1b: {classAddressIndex, encodedULEB},
	0x1c: {classSupplementRef, 4},
	0x1d: {classSupplementString, encodedOffset},
	0x1e: {classNumber, 16},
	0x1f: {classLineString, encodedOffset},
	0x20: {classNumber, 8}, // ref_sig8
	0x21: {classNumber, encodedInAbbrev},
	0x22: {classListIndex, encodedULEB},
	0x23: {classListIndex, encodedULEB},
	0x24: {classSupplementRef, 8},
	0x25: {classStringIndex, 1},
	0x26: {classStringIndex, 2},
	0x27: {classStringIndex, 3},
	0x28: {classStringIndex, 4},
	0x29: {classAddressIndex, 1},
	0x2a: {classAddressIndex, 2},
	0x2b: {classAddressIndex, 3},
	0x2c: {classAddressIndex, 4},
}

// form returns the form with a number; its class is absent if there is none.
func (f format) form(number uint64) (found form) {
	switch {
	case number == formRefAddr && f.version == 2:
		found = form{classFileRef, 8}
	case number < uint64(len(forms)):
		found = forms[number]
	case number == 0x1f20: // GNU_ref_alt
		found = form{classSupplementRef, encodedOffset}
	case number == 0x1f21: // GNU_strp_alt
		found = form{classSupplementString, encodedOffset}
	}
	if found.encoding == encodedOffset {
		found.encoding = int8(f.offsetSize)
	}
	return found
}

// A field is an attribute as an abbreviation declares it.
type field struct {
	form
	attr     dwarf.Attr
	constant int64
}

func (f format) read(c *memory.Cursor, field field) value {
	if field.encoding == encodedIndirect {
		field.form = f.form(c.ULEB())
	}
	v := value{class: field.class}
	switch field.encoding {
	case encodedULEB:
		v.n = c.ULEB()
	case encodedSLEB:
		v.n = uint64(c.SLEB())
	case encodedString:
		v.n = c.Pos()
		c.CString()
	case encodedInAbbrev:
		v.n = uint64(field.constant)
	case encodedIndirect:
		c.Fail()
	default:
		v.n = c.Uint(int(field.encoding))
	}
	switch v.class {
	case classAbsent:
		c.Fail()
	case classBlock:
		c.Take(v.n)
	}
	return v
}
