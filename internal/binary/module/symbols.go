package module

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// A Symbol is a function or variable. Addr is an address of the file, and Name is still mangled.
type Symbol struct {
	Name       string
	Addr, Size uint64
	local      bool
}

// A kind is a set of ELF symbol types.
type kind uint16

const (
	functions kind = 1<<elf.STT_FUNC | 1<<elf.STT_GNU_IFUNC | 1<<elf.STT_NOTYPE
	objects   kind = 1<<elf.STT_OBJECT | 1<<elf.STT_COMMON

	maxNameSize = 64 << 10
)

// A symbolTable is read in place: one pass over it costs less than sorting it.
type symbolTable struct{ entries, names []byte }

// An entry is an Elf64_Sym.
type entry []byte

func (e entry) addr() uint64 { return binary.LittleEndian.Uint64(e[8:]) }
func (e entry) size() uint64 { return binary.LittleEndian.Uint64(e[16:]) }

// is reports whether the entry defines something of the given kind.
func (e entry) is(k kind) bool {
	section := elf.SectionIndex(binary.LittleEndian.Uint16(e[6:]))
	return k>>elf.ST_TYPE(e[4])&1 != 0 && section != elf.SHN_UNDEF && section != elf.SHN_ABS
}

// text returns the string table from the entry's name on.
func (t symbolTable) text(e entry) []byte {
	text := t.names[min(uint64(binary.LittleEndian.Uint32(e)), uint64(len(t.names))):]
	return text[:min(len(text), maxNameSize)]
}

func (t symbolTable) symbol(e entry) Symbol {
	name, _, _ := bytes.Cut(t.text(e), []byte{0})
	name, _, _ = bytes.Cut(name, []byte{'@'})
	return Symbol{Name: string(name), Addr: e.addr(), Size: e.size(), local: elf.ST_BIND(e[4]) == elf.STB_LOCAL}
}

func (t symbolTable) named(name string) (sym Symbol, ok bool) {
	for e := range slices.Chunk(entry(t.entries), elf.Sym64Size) {
		text := t.text(e)
		isAsLong := len(text) > len(name) && (text[len(name)] == 0 || text[len(name)] == '@')
		if isAsLong && string(text[:len(name)]) == name && e.is(functions|objects) {
			if sym, ok = t.symbol(e), true; !sym.local {
				break
			}
		}
	}
	return sym, ok
}

// cover improves best, the symbol for each of the sorted addrs.
func (t symbolTable) cover(addrs []uint64, k kind, best []Symbol) {
	for e := range slices.Chunk(entry(t.entries), elf.Sym64Size) {
		// A function with no size is known to cover only its first byte, and a bare label nothing.
		start, size := e.addr(), max(e.size(), 1)
		if start > addrs[len(addrs)-1] || start+size <= addrs[0] || !e.is(k) ||
			e.size() == 0 && elf.ST_TYPE(e[4]) != elf.STT_FUNC {
			continue
		}
		var sym Symbol
		for i, _ := slices.BinarySearch(addrs, start); i < len(addrs) && addrs[i]-start < size; i++ {
			if sym.Name == "" {
				sym = t.symbol(e)
			}
			if sym.Name != "" && (best[i].Name == "" || compareAliases(sym, best[i]) < 0) {
				best[i] = sym
			}
		}
	}
}

// compareAliases puts first the innermost symbol, and of its names the one that a programmer would write.
func compareAliases(a, b Symbol) int {
	obscurity := func(s Symbol) int {
		n := len(s.Name) - len(strings.TrimLeft(s.Name, "_"))
		if s.local {
			n += 100
		}
		return n
	}
	return cmp.Or(cmp.Compare(b.Addr, a.Addr), cmp.Compare(obscurity(a), obscurity(b)),
		cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
}

// symbolTables yields dynsym and symtab, and opens the debug file only when it gets that far.
func (m *Module) symbolTables(yield func(symbolTable) bool) {
	dynamic := m.File.symbolTable(elf.SHT_DYNSYM)
	if dynamic.entries == nil {
		dynamic = m.File.loadedSymbols()
	}
	if !yield(dynamic) {
		return
	}
	full := m.File.symbolTable(elf.SHT_SYMTAB)
	if full.entries == nil {
		if debug, _ := m.Debug(); debug != nil {
			full = debug.symbolTable(elf.SHT_SYMTAB)
		}
	}
	yield(full)
}

func (f *File) symbolTable(kind elf.SectionType) symbolTable {
	s := f.elf.SectionByType(kind)
	if s == nil || int(s.Link) >= len(f.elf.Sections) {
		return symbolTable{}
	}
	names := f.elf.Sections[s.Link]
	return symbolTable{f.span(s.Offset, s.FileSize-s.FileSize%elf.Sym64Size), f.span(names.Offset, names.FileSize)}
}

// HasSymtab reports whether the file has kept the names of its private functions.
func (f *File) HasSymtab() bool { return f.elf.SectionByType(elf.SHT_SYMTAB) != nil }

// Functions returns the function that covers each of addrs, which are sorted
// addresses of the file. Call it under [memory.Guard].
func (m *Module) Functions(addrs []uint64) []Symbol { return m.coverAll(addrs, functions) }

// Function is [Module.Functions] for one address, with a cache.
func (m *Module) Function(addr uint64) Symbol { return m.covering(addr, functions) }

func (m *Module) coverAll(addrs []uint64, k kind) []Symbol {
	best := make([]Symbol, len(addrs))
	if len(addrs) > 0 {
		for table := range m.symbolTables {
			table.cover(addrs, k, best)
		}
	}
	return best
}

type symbolCache struct{ sync.Map }

func (m *Module) covering(addr uint64, k kind) (sym Symbol) {
	cache := Derived(m.File, func(*File) *symbolCache { return new(symbolCache) })
	key := [2]uint64{addr, uint64(k)}
	if known, ok := cache.Load(key); ok {
		return known.(Symbol)
	}
	_ = memory.Guard(func() { sym = m.coverAll([]uint64{addr}, k)[0] })
	cache.Store(key, sym)
	return sym
}
