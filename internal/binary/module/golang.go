package module

import (
	"bytes"
	"debug/elf"
	"encoding/binary"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module/pclntab"
)

// Go returns the file's table of Go functions, or nil.
func (f *File) Go() *pclntab.Table { return Derived(f, findGoTable) }

func findGoTable(f *File) *pclntab.Table {
	// An external linker may merge the table into another section.
	for _, name := range [...]string{".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"} {
		if name == ".data.rel.ro" && f.elf.Section(".go.buildinfo") == nil {
			break
		}
		data, addr := f.Raw(name)
		for at := 0; ; at++ {
			skip := bytes.Index(data[at:], []byte(pclntab.Magic))
			if skip < 0 {
				break
			}
			at += skip
			if table := f.goTableAt(data[at:], addr+uint64(at)); table != nil {
				return table
			}
		}
	}
	return nil
}

// goTableAt completes a table with the runtime's moduledata, which starts with a pointer to it.
func (f *File) goTableAt(data []byte, addr uint64) *pclntab.Table {
	if !pclntab.Plausible(data) {
		return nil
	}
	pointer := binary.LittleEndian.AppendUint64(nil, addr)
	for _, name := range [...]string{".go.module", ".noptrdata"} {
		section, start := f.Raw(name)
		if f.elf.Type == elf.ET_DYN {
			section = f.relocated(section, start)
		}
		for c := memory.At(section, 0); c.More(); {
			if at := c.Pos(); bytes.Equal(c.Take(8), pointer) {
				if table := pclntab.New(data, addr, section[at:], f.From); table != nil {
					return table
				}
			}
		}
	}
	return nil
}

// relocated returns a copy of a section with its pointers filled in.
func (f *File) relocated(section []byte, start uint64) []byte {
	if len(section) < 8 {
		return nil
	}
	section = bytes.Clone(section)
	for place, target := range f.relativePointers {
		if place-start <= uint64(len(section)-8) {
			binary.LittleEndian.PutUint64(section[place-start:], target)
		}
	}
	return section
}
