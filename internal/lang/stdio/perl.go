package stdio

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// perlOutput finds the buffer of Perl's STDOUT, which has a stdio of its own.
func perlOutput(mem *memory.Cache, perl *module.Module) (span, bool) {
	const interpreterSize = 6 << 10
	buffered, _, ok := perl.Symbol("PerlIO_perlio")
	if !ok {
		return span{}, false
	}
	if table, _, ok := perl.Symbol("PL_perlio"); ok {
		return perlHandle(mem, table, buffered)
	}
	// With threads that variable is a field of the interpreter, at an offset that differs between builds.
	current, _, _ := perl.Symbol("PL_curinterp")
	interpreter, _ := mem.Uint64(current)
	for at := uint64(0); at < interpreterSize && interpreter != 0; at += 8 {
		if s, ok := perlHandle(mem, interpreter+at, buffered); ok {
			return s, true
		}
	}
	return span{}, false
}

// perlHandle takes the address of a pointer to the table of handles, and that of the functions of a buffering layer.
func perlHandle(mem *memory.Cache, addr, buffered uint64) (span, bool) {
	const (
		next, functions, flags, head, layerSize = 0, 8, 16, 24, 32
		buffer, position                        = 32, 48
		fd                                      = 32
		stdout                                  = 2 * layerSize // after a link to the next table, and STDIN
		holdsOutput                             = 0x20000
	)
	table, _ := mem.Uint64(addr)
	layer, ok := follow(mem, table+stdout, position+8)
	if !ok || layer.word(functions) != buffered || layer.word(head) != table+stdout {
		return span{}, false
	}
	file, err := mem.Bytes(layer.word(next), fd+4)
	if err != nil || layer.int32(flags)&holdsOutput == 0 {
		return span{}, true
	}
	s := span{layer.word(buffer), layer.word(position), int(record(file).int32(fd))}
	return s, s.within(s.start, s.start+MaxText)
}
