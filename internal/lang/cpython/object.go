package cpython

import (
	"encoding/binary"
	"unicode/utf8"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

const (
	// maxName bounds a function's or a file's name, in characters.
	maxName = 4096
	// maxEntries bounds the items of a dict or list.
	maxEntries = 1 << 16
	// maxSteps bounds the words that a reader reads, its walks of stacks apart.
	maxSteps = 8_000_000
	// failureSteps is what a word that cannot be read counts for: it may have cost a system call.
	failureSteps = 64
)

// A reader reads CPython's objects. A read that fails gives zeros and sets
// failed, so that a run of reads is checked once.
type reader struct {
	layout
	mem    *memory.Cache
	failed bool

	// steps is how many more words may be read.
	steps int

	types     map[uint64]*class
	names     map[uint64]string
	dicts     map[uint64]map[string]uint64
	programs  map[uint64]*program
	functions map[uint64]*function
	lineAt    map[site]int
}

func newReader(mem *memory.Cache, l layout) *reader {
	return &reader{
		layout: l, mem: mem, steps: maxSteps,
		types: map[uint64]*class{}, names: map[uint64]string{}, dicts: map[uint64]map[string]uint64{},
		programs: map[uint64]*program{}, functions: map[uint64]*function{}, lineAt: map[site]int{},
	}
}

func (r *reader) word(addr uint64) uint64 {
	const firstPage = 4096 // never mapped, and often asked for: a field of a null object
	if r.steps--; r.steps < 0 || addr < firstPage {
		r.failed = true
		return 0
	}
	v, err := r.mem.Uint64(addr)
	if err != nil {
		r.failed, r.steps = true, r.steps-failureSteps
	}
	return v
}

func (r *reader) int32(addr uint64) int {
	v, err := r.mem.Uint32(addr)
	r.failed = r.failed || err != nil
	return int(int32(v))
}

func (r *reader) byte(addr uint64) byte {
	return byte(r.word(addr&^7) >> (addr & 7 * 8))
}

func (r *reader) bytes(addr, size uint64) []byte {
	if size == 0 {
		return nil
	}
	if r.steps -= int(size / 8); r.steps < 0 {
		r.failed = true
		return nil
	}
	data, err := r.mem.Bytes(addr, int(size))
	if err != nil {
		r.failed = true
		return nil
	}
	return data
}

// typeOf names an object's exact type. The name is a better test than the
// type's address, as many types have no symbol.
func (r *reader) typeOf(object uint64) string { return r.classOf(object).name }

// size is the length of a str, bytes or list.
func (r *reader) size(object uint64) uint64 { return r.word(object + r.header) }

// content returns where the data of a bytes or str starts, and the bytes that
// one character takes. The width is 0 for any other object.
func (r *reader) content(object uint64) (at, width uint64) {
	switch r.typeOf(object) {
	case "bytes":
		return object + r.header + 16, 1
	case "str":
		state := r.word(object+r.header+16) >> r.str.kindBit
		width, compact, ascii := state&7, state&8 != 0, state&16 != 0
		knownWidth := width == 1 || width == 2 || width == 4
		switch {
		case !compact || !knownWidth:
			return 0, 0
		case ascii:
			return object + r.str.ascii, 1
		}
		return object + r.str.compact, width
	}
	return 0, 0
}

// text returns a str in UTF-8, or "" if the object is none or is too long for a name.
func (r *reader) text(object uint64) string {
	at, width := r.content(object)
	if width == 0 || r.size(object) > maxName {
		return ""
	}
	return decodeText(r.bytes(at, r.size(object)*width), width)
}

func decodeText(data []byte, width uint64) string {
	var text []byte
	for ; len(data) > 0; data = data[width:] {
		var unit [4]byte
		copy(unit[:], data[:width])
		c := rune(binary.LittleEndian.Uint32(unit[:]))
		if 0xdc80 <= c && c <= 0xdcff { // a byte of a path that Python could not decode
			text = append(text, byte(c))
		} else {
			text = utf8.AppendRune(text, c)
		}
	}
	return string(text)
}

// name is text for a string that is met often, such as an attribute's name.
func (r *reader) name(object uint64) string {
	name, known := r.names[object]
	if !known {
		name = r.text(object)
		r.names[object] = name
	}
	return name
}

// data returns the content of a bytes, unless it is longer than limit.
func (r *reader) data(object, limit uint64) []byte {
	if at, width := r.content(object); width == 1 && r.size(object) <= limit {
		return r.bytes(at, r.size(object))
	}
	return nil
}

// integer returns the magnitude and the sign of an int or bool that fits 64 bits.
func (r *reader) integer(object uint64) (magnitude uint64, negative, ok bool) {
	const digitBits = 30
	if r.classOf(object).flags&flagInt == 0 {
		return 0, false, false
	}
	digits := r.size(object)
	if r.minor >= 12 {
		digits, negative = digits>>3, digits&3 == 2
	} else if negative = int64(digits) < 0; negative {
		digits = -digits
	}
	if digits > 3 {
		return 0, false, false
	}
	for i := digits; i > 0; i-- {
		if magnitude>>(64-digitBits) != 0 {
			return 0, false, false
		}
		magnitude = magnitude<<digitBits | uint64(r.int32(object+r.header+4+4*i))
	}
	return magnitude, negative, true
}

// natural returns the value of an int or bool, and 0 for a negative one or any other object.
func (r *reader) natural(object uint64) uint64 {
	if n, negative, _ := r.integer(object); !negative {
		return n
	}
	return 0
}

// present reports whether an object was found, and is not None.
func (r *reader) present(object uint64) bool {
	name := r.typeOf(object)
	return name != "" && name != "NoneType"
}
