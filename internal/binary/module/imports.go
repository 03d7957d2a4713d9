package module

import (
	"debug/elf"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// importTable holds, by the address of a slot, the index in dynsym of the symbol that the loader puts there.
type importTable struct {
	symbols symbolTable
	slots   map[uint64]uint64
}

// Import returns the mangled name of the function whose address the loader puts in a slot, or "". slot is an
// address of the file. The slot itself does not tell before the first call. Call it under memory.Guard.
func (f *File) Import(slot uint64) string {
	table := Derived(f, readImports)
	start := table.slots[slot] * elf.Sym64Size
	if start == 0 || start+elf.Sym64Size > uint64(len(table.symbols.entries)) {
		return ""
	}
	return table.symbols.symbol(table.symbols.entries[start:]).Name
}

func readImports(f *File) *importTable {
	// The hash table counts only the symbols that the file defines, so the end of dynsym is not known.
	table := &importTable{symbolTable{f.dynamicTable(elf.DT_SYMTAB), f.dynamicTable(elf.DT_STRTAB)}, map[uint64]uint64{}}
	for start, size := range map[elf.DynTag]elf.DynTag{elf.DT_JMPREL: elf.DT_PLTRELSZ, elf.DT_RELA: elf.DT_RELASZ} { //nolint:misspell // ELF spells it so
		relocations := memory.At(f.dynamicTable(start), 0)
		for c := relocations.Sub(f.dynamic(size)); c.More(); {
			if slot, info, _ := c.Uint(8), c.Uint(8), c.Uint(8); elf.R_SYM64(info) != 0 {
				table.slots[slot] = uint64(elf.R_SYM64(info))
			}
		}
	}
	return table
}
