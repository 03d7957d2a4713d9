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
)

// A reader reads CPython's objects. A read that fails gives zeros and sets
// failed, so that a run of reads is checked once.
type reader struct {
	layout
	mem    *memory.Cache
	failed bool

	typeNames map[uint64]string
	functions map[uint64]*function
	lineAt    map[site]int
}

func newReader(mem *memory.Cache, l layout) *reader {
	return &reader{layout: l, mem: mem, typeNames: map[uint64]string{}, functions: map[uint64]*function{}, lineAt: map[site]int{}}
}

func (r *reader) word(addr uint64) uint64 {
	v, err := r.mem.Uint64(addr)
	r.failed = r.failed || err != nil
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
	data, err := r.mem.Bytes(addr, int(size))
	if err != nil {
		r.failed = true
		return nil
	}
	return data
}

// typeOf names an object's exact type. The name is a better test than the
// type's address, as many types have no symbol.
func (r *reader) typeOf(object uint64) string {
	typ, err := r.mem.Uint64(object + r.header - 8)
	if err != nil {
		return ""
	}
	name, known := r.typeNames[typ]
	if !known {
		if at, err := r.mem.Uint64(typ + r.header + 8); err == nil {
			name, _ = r.mem.CString(at, 64)
		}
		r.typeNames[typ] = name
	}
	return name
}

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
		switch {
		case !compact || width != 1 && width != 2 && width != 4:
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
	var text []byte
	for data := r.bytes(at, r.size(object)*width); len(data) > 0; data = data[width:] {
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

// attributes returns the items of a module's dict.
func (r *reader) attributes(dict uint64) map[string]uint64 {
	if r.typeOf(dict) != "dict" {
		return nil
	}
	keys := r.word(dict + r.header + 16)
	// The entries follow a hash table. Each ends with its key and its value.
	var entries, count uint64
	stride := uint64(24)
	if r.minor == 10 {
		slots := r.word(keys + 8)
		if slots > 0xff {
			slots *= 2
		}
		entries, count = keys+40+slots, r.word(keys+32)
	} else {
		entries, count = keys+32+1<<r.byte(keys+9), r.word(keys+24)
		if onlyStrings := r.byte(keys+10) != 0; onlyStrings {
			stride = 16
		}
	}
	items := map[string]uint64{}
	for i := range min(count, maxEntries) {
		end := entries + (i+1)*stride
		if name := r.text(r.word(end - 16)); name != "" {
			items[name] = r.word(end - 8)
		}
	}
	return items
}
