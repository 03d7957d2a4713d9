package module

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// ErrNotELF is the error for code that no 64-bit little-endian ELF image describes, such as a JIT's.
var ErrNotELF = errors.New("not a 64-bit ELF file")

// A File is an ELF image. Its addresses are the file's own, without a bias.
//
// Its methods return and read mapped bytes, so call them under [memory.Guard].
type File struct {
	// Damage says why the section headers could not be used.
	Damage error

	data    []byte
	elf     *elf.File
	id      identity
	buildID string
	// relocatedBy is the bias of an image that was copied from memory.
	relocatedBy uint64
	derived     sync.Map
	// shared holds the streams that every reader gets, by their names.
	shared sync.Map
}

// Parse reads the headers of an ELF image.
func Parse(data []byte) (*File, error) {
	f := &File{data: data}
	var err error
	fault := memory.Guard(func() {
		if !bytes.HasPrefix(data, []byte(elf.ELFMAG+"\x02\x01")) {
			err = ErrNotELF
			return
		}
		if f.elf, f.Damage = elf.NewFile(bytes.NewReader(data)); f.Damage != nil {
			f.elf, err = elf.NewFile(withoutSections{bytes.NewReader(data)})
		}
		if err == nil {
			f.buildID = f.findBuildID()
		}
	})
	if err = cmp.Or(fault, err); err != nil {
		return nil, err
	}
	return f, nil
}

// withoutSections hides an image's section headers, which a program runs without.
type withoutSections struct{ io.ReaderAt }

func (w withoutSections) ReadAt(p []byte, off int64) (int, error) {
	const shoff, flags, shentsize, headerEnd = 40, 48, 58, 64
	n, err := w.ReaderAt.ReadAt(p, off)
	for at := off; at < min(off+int64(n), headerEnd); at++ {
		inOffset := at >= shoff && at < flags
		if inOffset || at >= shentsize {
			p[at-off] = 0
		}
	}
	return n, err
}

// Derived returns what build makes of a file, and builds it once for each file and type.
func Derived[T any](f *File, build func(*File) T) T {
	key := reflect.TypeFor[T]()
	get, ok := f.derived.Load(key)
	if !ok {
		get, _ = f.derived.LoadOrStore(key, sync.OnceValue(func() T { return build(f) }))
	}
	return get.(func() T)()
}

// Machine returns the processor that the file is for.
func (f *File) Machine() elf.Machine { return f.elf.Machine }

// BuildID returns the GNU build id in hex, or "".
func (f *File) BuildID() string { return f.buildID }

func (f *File) findBuildID() string {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_NOTE {
			if id := buildIDIn(f.span(p.Off, p.Filesz)); id != "" {
				return id
			}
		}
	}
	notes, _ := f.Raw(".note.gnu.build-id")
	return buildIDIn(notes)
}

// hasAllNotes reports whether the image, which may be only a file's first page, holds every segment of notes.
func (f *File) hasAllNotes() bool {
	return !slices.ContainsFunc(f.elf.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_NOTE && f.span(p.Off, p.Filesz) == nil })
}

func buildIDIn(notes []byte) string {
	const buildIDNote, longest = 3, 64
	for c := memory.At(notes, 0); c.More(); {
		nameSize, size, kind := c.Uint(4), c.Uint(4), c.Uint(4)
		name := c.Take((nameSize + 3) &^ 3)
		if id := c.Take(size); kind == buildIDNote && string(name) == "GNU\x00" && len(id) <= longest {
			return hex.EncodeToString(id)
		}
		c.Take(-size & 3)
	}
	return ""
}

// span returns a range of the file, or nil if it is not all there.
func (f *File) span(offset, size uint64) []byte {
	c := memory.At(f.data, offset)
	return c.Take(size)
}

// Raw returns a section as it is stored, and its address; nil if there is none.
func (f *File) Raw(name string) (data []byte, addr uint64) {
	s := f.elf.Section(name)
	if s == nil || s.Type == elf.SHT_NOBITS {
		return nil, 0
	}
	return f.span(s.Offset, s.FileSize), s.Addr
}

// Segment returns the first segment of a type, and its address; nil if there is none.
func (f *File) Segment(kind elf.ProgType) (data []byte, addr uint64) {
	for _, p := range f.elf.Progs {
		if p.Type == kind {
			return f.span(p.Off, p.Filesz), p.Vaddr
		}
	}
	return nil, 0
}

// From returns the bytes from addr to the end of its segment, or nil.
func (f *File) From(addr uint64) []byte {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Filesz {
			return f.span(p.Off+addr-p.Vaddr, p.Filesz-(addr-p.Vaddr))
		}
	}
	return nil
}

// loads reports whether addr is in a segment, .bss included.
func (f *File) loads(addr uint64) bool {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_LOAD && addr-p.Vaddr < p.Memsz {
			return true
		}
	}
	return false
}

// bias returns how far the file was moved, given a mapping of its code.
func (f *File) bias(m Mapping) (uint64, error) {
	// Neighbouring segments may share a page of the file, so one of code comes first.
	for _, flags := range [...]elf.ProgFlag{elf.PF_X, 0} {
		for _, p := range f.elf.Progs {
			overlaps := p.Off < m.Offset+(m.End-m.Start) && m.Offset < p.Off+p.Filesz
			if p.Type == elf.PT_LOAD && p.Flags&flags == flags && overlaps {
				return m.Start - m.Offset + p.Off - p.Vaddr, nil
			}
		}
	}
	return 0, fmt.Errorf("no segment of the file is at offset %#x", m.Offset)
}

// Entry returns the address at which the program starts, or 0.
func (f *File) Entry() uint64 { return f.elf.Entry }
