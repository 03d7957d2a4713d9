package memory

import (
	"bytes"
	"encoding/binary"
)

// A Cursor decodes little-endian and DWARF values. After a read past the end it
// has failed for good and gives zeros, so a parser checks once for each record.
type Cursor struct {
	data   []byte
	pos    int
	failed bool
}

// At returns a cursor at an offset of data.
func At(data []byte, offset uint64) Cursor {
	c := Cursor{data: data}
	c.Seek(offset)
	return c
}

// Failed reports whether any read went past the end.
func (c *Cursor) Failed() bool { return c.failed }

// Fail marks the data as malformed.
func (c *Cursor) Fail() { c.failed, c.pos = true, len(c.data) }

// More reports whether there is anything left to read.
func (c *Cursor) More() bool { return c.pos < len(c.data) }

// Pos returns the offset of the next byte.
func (c *Cursor) Pos() uint64 { return uint64(c.pos) }

// End returns the offset at which the data ends.
func (c *Cursor) End() uint64 { return uint64(len(c.data)) }

// Seek moves to an offset.
func (c *Cursor) Seek(offset uint64) {
	if c.failed || offset > uint64(len(c.data)) {
		c.Fail()
		return
	}
	c.pos = int(offset)
}

// Take returns the next n bytes, without a copy.
func (c *Cursor) Take(n uint64) []byte {
	if n > uint64(len(c.data)-c.pos) {
		c.Fail()
		return nil
	}
	c.pos += int(n)
	return c.data[c.pos-int(n) : c.pos]
}

// Sub steps over n bytes and returns a cursor confined to them, with the same offsets.
func (c *Cursor) Sub(n uint64) Cursor {
	start := c.pos
	if c.Take(n); c.failed {
		return *c
	}
	return Cursor{data: c.data[:c.pos], pos: start}
}

// U8 reads a byte.
func (c *Cursor) U8() byte {
	if c.pos >= len(c.data) {
		c.failed = true
		return 0
	}
	c.pos++
	return c.data[c.pos-1]
}

// Uint reads an unsigned number of up to 8 bytes.
func (c *Cursor) Uint(size int) uint64 {
	b := c.Take(uint64(size))
	switch len(b) {
	case 4:
		return uint64(binary.LittleEndian.Uint32(b))
	case 8:
		return binary.LittleEndian.Uint64(b)
	}
	var n uint64
	for i, x := range b {
		n |= uint64(x) << (8 * i)
	}
	return n
}

// Int reads a signed number of 1 to 8 bytes.
func (c *Cursor) Int(size int) int64 {
	spare := 64 - 8*size
	return int64(c.Uint(size)) << spare >> spare
}

// ULEB reads an unsigned LEB128 number.
func (c *Cursor) ULEB() uint64 {
	n, _ := c.leb()
	return n
}

// SLEB reads a signed LEB128 number.
func (c *Cursor) SLEB() int64 {
	n, bits := c.leb()
	spare := max(64-bits, 0)
	return int64(n) << spare >> spare
}

func (c *Cursor) leb() (n uint64, bits int) {
	for {
		b := c.U8()
		n |= uint64(b&0x7f) << bits
		if bits += 7; b < 0x80 {
			return n, bits
		}
	}
}

// CString returns the bytes before the next NUL, without a copy.
func (c *Cursor) CString() []byte {
	n := bytes.IndexByte(c.data[c.pos:], 0)
	if n < 0 {
		c.Fail()
		return nil
	}
	return c.Take(uint64(n) + 1)[:n]
}

// Length reads the length that starts a DWARF record, and the size of offsets in that record.
func (c *Cursor) Length() (length uint64, offsetSize int) {
	if length = c.Uint(4); length == 0xffffffff {
		return c.Uint(8), 8
	}
	return length, 4
}
