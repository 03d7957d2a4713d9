package module

import (
	"bytes"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A Module is a file at its place in a process. It is safe for concurrent use.
type Module struct {
	Path string
	// Mapping is where its code is.
	Mapping Mapping
	// Bias is added to an address of the file to get one of the process.
	Bias uint64
	File *File
	// Unopened says why File is only a copy of what was loaded, with no symtab or DWARF.
	Unopened error

	space *Space

	debugOnce sync.Once
	debug     *File
	debugPath string
	debugErr  error
}

// BuildID returns the GNU build id in hex, or "".
func (m *Module) BuildID() string { return m.File.buildID }

// Section returns a copy of a section as it is stored, and its address in the file.
func (m *Module) Section(name string) (data []byte, addr uint64, ok bool) {
	_ = memory.Guard(func() {
		raw, at := m.File.Raw(name)
		data, addr, ok = bytes.Clone(raw), at, raw != nil
	})
	return data, addr, ok
}

// A nameCache holds a file's symbols by name; a zero one stands for none.
type nameCache struct{ sync.Map }

// Symbol returns the address in the process, and the size, of a function or variable.
func (m *Module) Symbol(name string) (addr, size uint64, ok bool) {
	cache := Derived(m.File, func(*File) *nameCache { return new(nameCache) })
	known, cached := cache.Load(name)
	if !cached {
		known, _ = cache.LoadOrStore(name, m.named(name))
	}
	if sym := known.(Symbol); sym.Name != "" {
		return sym.Addr + m.Bias, sym.Size, true
	}
	return 0, 0, false
}

func (m *Module) named(name string) (sym Symbol) {
	_ = memory.Guard(func() {
		for table := range m.symbolTables {
			if found, ok := table.named(name); ok {
				sym = found
				return
			}
		}
	})
	return sym
}

// IsGo reports whether the module holds code from Go 1.20 or later.
func (m *Module) IsGo() (isGo bool) {
	_ = memory.Guard(func() { isGo = m.File.Go() != nil })
	return isGo
}

// GoFunc returns the address in the process, and the size, of a Go function.
// It needs no symbol table.
func (m *Module) GoFunc(name string) (entry, size uint64, ok bool) {
	_ = memory.Guard(func() {
		if fn, found := m.File.Go().Named(name); found {
			entry, size, ok = fn.Entry+m.Bias, fn.End-fn.Entry, true
		}
	})
	return entry, size, ok
}
