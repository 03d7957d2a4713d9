package goroutine

import (
	"errors"
	"strings"
	"unicode"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// A process is a Go process whose runtime has been found.
type process struct {
	layout
	space *module.Space
	mem   *memory.Cache
	exe   *module.Module

	all, count uint64 // the array and the length of runtime.allgs
	reasons    uint64 // runtime.waitReasonStrings, or 0

	// The rest is read when it is first needed.
	heap  heap
	test  *testLayout
	names map[uint64]string // of functions, by an address in them
	facts map[uint64]*facts // by a function's entry
	lines map[uint64][]int
}

func newProcess(space *module.Space, mem *memory.Cache, exe *module.Module) (*process, error) {
	p := &process{space: space, mem: mem, exe: exe, names: map[uint64]string{}, facts: map[uint64]*facts{}, lines: map[uint64][]int{}}
	// malg allocates a g, so it refers to that type.
	descriptor := p.usedBy("runtime.malg", func(addr uint64) bool { return p.fields(addr)["goid"].typ != 0 })
	if descriptor == 0 {
		return nil, errors.New("the runtime's description of a goroutine was not found")
	}
	if err := p.readLayout(descriptor); err != nil {
		return nil, err
	}
	all := p.usedBy("runtime.allgadd", p.isAllGs)
	if all == 0 {
		return nil, errors.New("the runtime's list of goroutines was not found")
	}
	p.all, p.count = p.word(all), p.word(all+8)
	for _, function := range []string{"runtime.goroutineheader", "runtime.waitReason.String"} {
		if p.reasons == 0 {
			p.reasons = p.usedBy(function, func(addr uint64) bool { return p.text(addr+16) == "GC assist marking" })
		}
	}
	return p, nil
}

// usedBy returns the first address that a function refers to and that passes a test, or 0.
func (p *process) usedBy(function string, test func(addr uint64) bool) uint64 {
	const maxCode = 16 << 10
	entry, size, ok := p.exe.GoFunc(function)
	if !ok {
		return 0
	}
	code, _ := p.mem.Bytes(entry, int(min(size, maxCode)))
	for _, addr := range references(p.exe.File.Machine(), code, entry) {
		if test(addr) {
			return addr
		}
	}
	return 0
}

// isAllGs reports whether addr holds a slice of goroutines. The runtime also
// keeps a bare pointer to the same array, which the capacity tells apart.
func (p *process) isAllGs(addr uint64) bool {
	array, length, capacity := p.word(addr), p.word(addr+8), p.word(addr+16)
	return 0 < length && length <= capacity && capacity <= 2*length+16 && p.isG(p.word(array))
}

// word gives 0 for what cannot be read, which no check accepts.
func (p *process) word(addr uint64) uint64 {
	v, _ := p.mem.Uint64(addr)
	return v
}

// text reads a short Go string.
func (p *process) text(addr uint64) string {
	size := p.word(addr + 8)
	if size > 64 {
		return ""
	}
	data, _ := p.mem.Bytes(p.word(addr), int(size))
	return string(data)
}

func (p *process) waitReason(code byte) string {
	if p.reasons == 0 {
		return ""
	}
	reason := p.text(p.reasons + 16*uint64(code))
	if strings.ContainsFunc(reason, func(c rune) bool { return c > unicode.MaxASCII || !unicode.IsPrint(c) }) {
		return ""
	}
	return reason
}

// functionAt returns the name of the Go function that holds pc, or "".
func (p *process) functionAt(pc uint64) string {
	name, known := p.names[pc]
	if !known {
		_ = memory.Guard(func() {
			if fn, ok := p.exe.File.Go().Find(pc - p.exe.Bias); ok {
				name = fn.Name()
			}
		})
		p.names[pc] = name
	}
	return name
}

// goVersion returns the toolchain's name, such as "go1.26.1", or "" if it is not Go.
func goVersion(exe *module.Module) string {
	const flags, inlineStrings, headerSize = 15, 2, 32
	info, _, _ := exe.Section(".go.buildinfo")
	if len(info) < headerSize {
		return ""
	}
	if info[flags]&inlineStrings == 0 {
		return "Go before 1.18"
	}
	c := memory.At(info, headerSize)
	return string(c.Take(min(c.ULEB(), 64)))
}
