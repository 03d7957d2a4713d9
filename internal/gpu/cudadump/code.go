package cudadump

import (
	"cmp"
	"debug/elf"
	"io"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// instructionSize and the barrier's opcode hold from sm_70 on.
	instructionSize           = 16
	opcodeMask, barrierOpcode = 0x1ff, 0x11d
	// kernelFlag marks a kernel's symbol in st_other.
	kernelFlag = 0x10
	// maxDebugSection bounds each of a module's tables of symbols, lines and names.
	maxDebugSection = 64 << 20
)

// code names addresses in the modules that a dump holds. Only those in which a thread stands are read in full.
type code struct {
	file *file
	// texts is ordered by address, and nil until the first look-up.
	texts []text
}

// A text is a section of instructions that is loaded on the GPU. As a rule it is one kernel with the functions that it calls.
type text struct {
	address, size uint64
	// offset is where it lies in the dump.
	offset uint64
	cubin  *cubin
}

// A cubin is one module.
type cubin struct {
	image *io.SectionReader
	// The rest is filled in by load.
	loaded    bool
	functions []elf.Symbol
	lines     lineTable
}

// currentVersion hides the toolkit's version, which older cubins hold in e_version and debug/elf refuses.
type currentVersion struct{ io.ReaderAt }

func (r currentVersion) ReadAt(p []byte, offset int64) (int, error) {
	const field = 20
	n, err := r.ReaderAt.ReadAt(p, offset)
	if offset == 0 && n >= field+4 {
		le.PutUint32(p[field:], uint32(elf.EV_CURRENT))
	}
	return n, err
}

func (c *code) index() {
	c.texts = []text{}
	for _, image := range c.file.sections[imageSection] {
		if c.file.spend(image.size); c.file.err != nil {
			return
		}
		owner := &cubin{image: io.NewSectionReader(c.file.r, int64(image.offset), int64(image.size))}
		f, err := elf.NewFile(currentVersion{owner.image})
		if err != nil {
			continue // its addresses stay without names
		}
		for _, s := range f.Sections {
			// With lazy loading, a kernel that was never launched has no address.
			isLoaded := s.Flags&elf.SHF_EXECINSTR != 0 && s.Addr != 0
			if isLoaded && s.Offset <= image.size && s.Size <= image.size-s.Offset {
				c.texts = append(c.texts, text{address: s.Addr, size: s.Size, offset: image.offset + s.Offset, cubin: owner})
			}
		}
	}
	slices.SortFunc(c.texts, func(a, b text) int { return cmp.Compare(a.address, b.address) })
}

func (c *code) textAt(address uint64) (text, bool) {
	if c.texts == nil {
		c.index()
	}
	i, exact := slices.BinarySearchFunc(c.texts, address, func(t text, address uint64) int { return cmp.Compare(t.address, address) })
	if !exact {
		i--
	}
	if i < 0 || address-c.texts[i].address >= c.texts[i].size {
		return text{}, false
	}
	c.texts[i].cubin.load()
	return c.texts[i], true
}

func (c *code) holds(address uint64) bool {
	_, found := c.textAt(address)
	return found
}

func (c *cubin) load() {
	if c.loaded {
		return
	}
	c.loaded = true
	f, err := elf.NewFile(currentVersion{c.image})
	if err != nil {
		return
	}
	oversized := func(s *elf.Section) bool { return s.Flags&elf.SHF_COMPRESSED != 0 || s.Size > maxDebugSection }
	data := func(name string) (data []byte) {
		if s := f.Section(name); s != nil && !oversized(s) {
			data, _ = s.Data()
		}
		return data
	}
	c.lines = readLines(data(".debug_line"), data(".debug_str"))
	isSymbols := func(s *elf.Section) bool { return s.Type == elf.SHT_SYMTAB || s.Type == elf.SHT_STRTAB }
	if slices.ContainsFunc(f.Sections, func(s *elf.Section) bool { return isSymbols(s) && oversized(s) }) {
		return
	}
	symbols, _ := f.Symbols()
	for _, s := range symbols {
		isLoaded := int(s.Section) >= len(f.Sections) || f.Sections[s.Section].Addr != 0
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && isLoaded {
			c.functions = append(c.functions, s)
		}
	}
	// A kernel's symbol covers those of the functions that it calls, so the smallest is the right one.
	slices.SortStableFunc(c.functions, func(a, b elf.Symbol) int { return cmp.Compare(a.Size, b.Size) })
}

// functionAt returns the name of the smallest function that holds address and has all of flags.
func (c *cubin) functionAt(address uint64, flags byte) string {
	for _, s := range c.functions {
		if address-s.Value < s.Size && s.Other&flags == flags {
			return functionName(s.Name)
		}
	}
	return ""
}

// functionName reads "$kernel$function", which is a kernel's own copy of a function.
func functionName(symbol string) string {
	if strings.HasPrefix(symbol, "$") {
		symbol = symbol[strings.LastIndexByte(symbol, '$')+1:]
	}
	return module.Demangle(symbol)
}

// kernelAt returns "" for an address in a function that several kernels may share.
func (c *code) kernelAt(address uint64) string {
	if t, found := c.textAt(address); found {
		return t.cubin.functionAt(address, kernelFlag)
	}
	return ""
}

// frames returns the frames for pc, the inlined ones first. They are looked up at address, which for a caller lies in its call.
func (c *code) frames(pc, address uint64) []report.Frame {
	t, found := c.textAt(address)
	if !found {
		return []report.Frame{{PC: report.Address(pc)}}
	}
	frames := t.cubin.lines.at(address)
	frames[len(frames)-1].Function = t.cubin.functionAt(address, 0)
	for i := range frames {
		frames[i].PC, frames[i].Offset = report.Address(pc), report.Address(pc-t.address)
	}
	return frames
}

// followsBarrier reports whether the instruction before pc is BAR. Threads that wait there already point past it.
func (c *code) followsBarrier(pc uint64) bool {
	t, found := c.textAt(pc)
	if !found || pc-t.address < instructionSize || pc%instructionSize != 0 {
		return false
	}
	instruction := c.file.bytes(t.offset+pc-t.address-instructionSize, instructionSize)
	return instruction != nil && le.Uint16(instruction)&opcodeMask == barrierOpcode
}
