package unwind

import (
	"cmp"
	"debug/elf"
	"slices"
	"sort"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// Pointer encodings (DW_EH_PE_*).
const (
	encodingFormat   = 0x0f
	encodingBase     = 0x70
	encodingPCRel    = 0x10
	encodingOmitted  = 0xff
	encodingHdrTable = 0x3b // four signed bytes, from the start of .eh_frame_hdr
)

// A table is an .eh_frame or .debug_frame section.
type table struct {
	data  []byte
	addr  uint64
	debug bool

	// Entries are found through the linker's sorted list, or else through one that is made here.
	sorted     []byte
	sortedBase uint64
	index      []indexEntry
}

type indexEntry struct{ start, offset uint64 }

// A cie holds what several functions' descriptions share.
type cie struct {
	codeAlign uint64
	dataAlign int64
	link      uint64
	encoding  byte
	augmented bool
	signal    bool
	program   memory.Cursor
}

// An fde describes one function.
type fde struct {
	cie
	table      *table
	start, end uint64
	body       memory.Cursor
}

type (
	ehFrame    struct{ *table }
	debugFrame struct{ *table }
)

func readEHFrame(f *module.File) ehFrame {
	t := new(table)
	t.data, t.addr = f.Raw(".eh_frame")
	if header, addr := f.Segment(elf.PT_GNU_EH_FRAME); len(header) > 4 && header[0] == 1 {
		c := memory.At(header, 4)
		if start := readPointer(&c, header[1], addr); t.data == nil {
			t.data, t.addr = f.From(start), start
		}
		if count := readPointer(&c, header[2], addr); header[3] == encodingHdrTable {
			t.sorted, t.sortedBase = c.Take(8*count), addr
		}
	}
	if len(t.sorted) == 0 {
		t.buildIndex()
	}
	return ehFrame{t}
}

func readDebugFrame(f *module.File) debugFrame {
	s := f.Stream(".debug_frame")
	t := &table{data: s.Prefix(s.Size()), debug: true}
	t.buildIndex()
	return debugFrame{t}
}

// findFDE returns the description of the function at an address of the module's file.
func findFDE(m *module.Module, addr uint64) (fde, bool) {
	if f, ok := module.Derived(m.File, readEHFrame).find(addr); ok {
		return f, true
	}
	if f, ok := module.Derived(m.File, readDebugFrame).find(addr); ok {
		return f, true
	}
	if debug, _ := m.Debug(); debug != nil {
		return module.Derived(debug, readDebugFrame).find(addr)
	}
	return fde{}, false
}

func (t *table) buildIndex() {
	for c := memory.At(t.data, 0); c.More(); {
		offset := c.Pos()
		length, _ := c.Length()
		if c.Take(length); length == 0 && !t.debug {
			break
		}
		// The linker leaves the functions that it dropped at address 0.
		if f, ok := t.readFDE(offset); ok && f.start != 0 && f.start < f.end {
			t.index = append(t.index, indexEntry{f.start, offset})
		}
	}
	slices.SortFunc(t.index, func(a, b indexEntry) int { return cmp.Compare(a.start, b.start) })
}

func (t *table) entry(i int) indexEntry {
	if t.index != nil {
		return t.index[i]
	}
	c := memory.At(t.sorted, 8*uint64(i))
	return indexEntry{t.sortedBase + uint64(c.Int(4)), t.sortedBase + uint64(c.Int(4)) - t.addr}
}

func (t *table) find(addr uint64) (fde, bool) {
	i := sort.Search(len(t.index)+len(t.sorted)/8, func(i int) bool { return t.entry(i).start > addr })
	if i == 0 {
		return fde{}, false
	}
	f, ok := t.readFDE(t.entry(i - 1).offset)
	return f, ok && f.start <= addr && addr < f.end
}

// record returns the body of the record at an offset and, for an FDE, the offset of its CIE.
func (t *table) record(offset uint64) (body memory.Cursor, parent uint64, isCIE bool) {
	c := memory.At(t.data, offset)
	length, size := c.Length()
	body = c.Sub(length)
	if t.debug {
		id := body.Int(size)
		return body, uint64(id), id == -1
	}
	at, id := body.Pos(), body.Uint(4)
	return body, at - id, id == 0
}

func (t *table) readFDE(offset uint64) (fde, bool) {
	c, parent, isCIE := t.record(offset)
	if isCIE {
		return fde{}, false
	}
	common, ok := t.readCIE(parent)
	f := fde{cie: common, table: t, start: readPointer(&c, common.encoding, t.addr)}
	f.end = f.start + readPointer(&c, f.encoding&encodingFormat, 0)
	if f.augmented {
		c.Take(c.ULEB())
	}
	f.body = c
	return f, ok && !c.Failed()
}

func (t *table) readCIE(offset uint64) (common cie, ok bool) {
	const longestAugmentation = 8
	c, _, isCIE := t.record(offset)
	version, letters := c.U8(), c.CString()
	if !isCIE || len(letters) > longestAugmentation {
		return cie{}, false
	}
	if version >= 4 {
		c.Take(2) // the sizes of an address and a segment
	}
	common.codeAlign, common.dataAlign = c.ULEB(), c.SLEB()
	if version == 1 {
		common.link = uint64(c.U8())
	} else {
		common.link = c.ULEB()
	}
	augmentation, augmented := strings.CutPrefix(string(letters), "z")
	if common.augmented = augmented; augmented {
		data := c.Sub(c.ULEB())
		for _, letter := range augmentation {
			switch letter {
			case 'R':
				common.encoding = data.U8()
			case 'P':
				readPointer(&data, data.U8()&encodingFormat, 0)
			case 'L':
				data.U8()
			case 'S':
				common.signal = true
			}
		}
	}
	common.program = c
	understood := augmented || augmentation == ""
	return common, !c.Failed() && understood && common.link < columns
}

// readPointer decodes a pointer in a section that is loaded at addr.
func readPointer(c *memory.Cursor, encoding byte, addr uint64) (value uint64) {
	if encoding == encodingOmitted {
		return 0
	}
	switch encoding & encodingBase {
	case 0:
	case encodingPCRel:
		value = addr + c.Pos()
	default:
		c.Fail()
	}
	switch format := encoding & encodingFormat; format {
	case 0x0:
		return value + c.Uint(8)
	case 0x1:
		return value + c.ULEB()
	case 0x2, 0x3, 0x4:
		return value + c.Uint(1<<(format-1))
	case 0x9:
		return value + uint64(c.SLEB())
	case 0xa, 0xb, 0xc:
		return value + uint64(c.Int(1<<(format-9)))
	}
	c.Fail()
	return 0
}
