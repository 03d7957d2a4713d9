package module

import (
	"debug/elf"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// dynamic returns a value of the dynamic segment, or 0.
func (f *File) dynamic(want elf.DynTag) uint64 {
	data, _ := f.Segment(elf.PT_DYNAMIC)
	for c := memory.At(data, 0); c.More(); {
		switch tag, value := elf.DynTag(c.Uint(8)), c.Uint(8); tag {
		case want:
			return value
		case elf.DT_NULL:
			return 0
		}
	}
	return 0
}

// dynamicTable returns the bytes that an entry of the dynamic segment points to.
func (f *File) dynamicTable(tag elf.DynTag) []byte {
	addr := f.dynamic(tag)
	if addr == 0 {
		return nil
	}
	// glibc's loader relocates these pointers in memory, and musl's does not.
	if addr >= f.relocatedBy {
		addr -= f.relocatedBy
	}
	return f.From(addr)
}

// loadedSymbols finds dynsym as the loader does, without section headers.
func (f *File) loadedSymbols() symbolTable {
	entries := memory.At(f.dynamicTable(elf.DT_SYMTAB), 0)
	return symbolTable{entries.Take(f.symbolCount() * elf.Sym64Size), f.dynamicTable(elf.DT_STRTAB)}
}

// symbolCount returns the length of dynsym, which only its hash table records.
func (f *File) symbolCount() uint64 {
	if c := memory.At(f.dynamicTable(elf.DT_HASH), 4); c.More() {
		return c.Uint(4)
	}
	c := memory.At(f.dynamicTable(elf.DT_GNU_HASH), 0)
	bucketCount, first, bloomWords := c.Uint(4), c.Uint(4), c.Uint(4)
	c.Take(4 + 8*bloomWords)
	var last uint64
	for buckets := c.Sub(4 * bucketCount); buckets.More(); {
		last = max(last, buckets.Uint(4))
	}
	if last < first {
		return 0
	}
	// The last chain ends at an odd hash.
	for c.Take(4 * (last - first)); c.More() && c.Uint(4)&1 == 0; {
		last++
	}
	return last + 1
}

// relativePointers yields each pointer that the loader fills in by adding the
// bias: its place and its target. Some linkers leave zeros there in the file.
func (f *File) relativePointers(yield func(place, target uint64) bool) {
	relative := uint64(elf.R_X86_64_RELATIVE)
	if f.Machine() == elf.EM_AARCH64 {
		relative = uint64(elf.R_AARCH64_RELATIVE)
	}
	table := memory.At(f.dynamicTable(elf.DT_RELA), 0) //nolint:misspell // ELF spells it so
	for c := table.Sub(f.dynamic(elf.DT_RELASZ)); c.More(); {
		if place, kind, target := c.Uint(8), c.Uint(8), c.Uint(8); kind == relative && !yield(place, target) {
			return
		}
	}
}
