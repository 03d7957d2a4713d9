// Package stdio reads, from a process's memory, the text that it has printed
// but not yet written out. That is often the last line before a hang.
package stdio

import (
	"cmp"
	"encoding/binary"
	"unicode/utf8"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// MaxText is how many bytes are kept, from the end. It holds a whole buffer of
// the usual sizes, so that one line printed over and over is seen to add up.
const MaxText = 256 << 10

// maxBuffer is the size above which a buffer's bounds are taken for garbage.
const maxBuffer = 1 << 30

// Unflushed returns what waits in the buffers of stdout, std::cout, stderr, std::clog,
// and gfortran's and Perl's standard output, in that order. A stream that fails a check, or whose descriptor is not wanted, adds nothing.
func Unflushed(space *module.Space, mem *memory.Cache, wanted func(fd int) bool) string {
	// The program comes first: a copy relocation moves a library's variable there.
	withProgram := func(libraries ...string) []*module.Module {
		return append([]*module.Module{space.Executable()}, space.Modules(module.Named(libraries...))...)
	}
	c, cpp := withProgram("libc.", "libc-2.", "ld-musl-"), withProgram("libstdc++.")
	var text []byte
	add := func(s span, usualFD int) {
		if s.end > s.start && wanted(cmp.Or(s.fd, usualFD)) {
			text = append(text, s.read(mem)...)
		}
	}
	for _, stream := range []struct {
		symbol  string
		modules []*module.Module
		fd      int
		locate  func(mem *memory.Cache, addr uint64) (span, bool)
	}{
		{"stdout", c, 1, cStream},
		{"_ZSt4cout", cpp, 1, cppStream},
		{"stderr", c, 2, cStream},
		{"_ZSt4clog", cpp, 2, cppStream},
	} {
		for _, m := range stream.modules {
			if m == nil {
				continue
			}
			addr, _, ok := m.Symbol(stream.symbol)
			if !ok {
				continue
			}
			if s, ok := stream.locate(mem, addr); ok {
				add(s, stream.fd)
				break
			}
		}
	}
	for _, library := range space.Modules(module.Named("libgfortran")) {
		if s, ok := fortranOutput(mem, library); ok {
			add(s, 1)
		}
	}
	for _, perl := range space.Modules(module.Named("perl", "libperl.")) {
		if s, ok := perlOutput(mem, perl); ok {
			add(s, 1)
		}
	}
	return Tail(text)
}

// Tail returns at most the last [MaxText] bytes, starting with a whole character.
func Tail(text []byte) string { return Last(text, MaxText) }

// Last is [Tail] with another length.
func Last(text []byte, length int) string {
	text = text[max(len(text)-length, 0):]
	for cut := 1; cut < utf8.UTFMax && len(text) > 0 && !utf8.RuneStart(text[0]); cut++ {
		text = text[1:]
	}
	return string(text)
}

// A span is the part of a buffer that has not been written.
type span struct {
	start, end uint64
	// fd is where it will be written; 0 means the stream's usual descriptor.
	fd int
}

// within reports whether the span can be part of the buffer [start, end).
func (s span) within(start, end uint64) bool {
	return start <= s.start && s.start <= s.end && s.end <= end && end-start <= maxBuffer
}

func (s span) read(mem *memory.Cache) []byte {
	size := min(s.end-s.start, MaxText)
	text, err := mem.Bytes(s.end-size, int(size))
	if err != nil {
		return nil
	}
	return text
}

// A record is the bytes of a C structure.
type record []byte

func (r record) word(offset int) uint64 { return binary.LittleEndian.Uint64(r[offset:]) }
func (r record) int32(offset int) int32 { return int32(binary.LittleEndian.Uint32(r[offset:])) }

// follow reads the structure that the pointer at addr points to.
func follow(mem *memory.Cache, addr uint64, size int) (record, bool) {
	target, err := mem.Uint64(addr)
	if err != nil {
		return nil, false
	}
	data, err := mem.Bytes(target, size)
	return data, err == nil
}
