package cudadump

import (
	"bufio"
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

var le = binary.LittleEndian

// The types of section that are read. Each is a table, and links to the table in which its owner is a row.
const (
	imageSection  = elf.SHT_LOUSER + 7 // a module's relocated cubin
	callsSection  = elf.SHT_LOUSER + 8 // a thread's return addresses
	deviceSection = elf.SHT_LOUSER + 9
	smSection     = elf.SHT_LOUSER + 11 // a device's multiprocessors
	gridSection   = elf.SHT_LOUSER + 12 // a device's launches
	blockSection  = elf.SHT_LOUSER + 13 // a multiprocessor's blocks
	warpSection   = elf.SHT_LOUSER + 14 // a block's warps
	threadSection = elf.SHT_LOUSER + 15 // a warp's threads
)

// rowSizes holds the least size of a row, which is that of the first drivers. Later ones append fields.
var rowSizes = map[elf.SectionType]uint64{
	callsSection: 24, deviceSection: 72, smSection: 8, gridSection: 104, blockSection: 24, warpSection: 32, threadSection: 48,
}

const (
	headerSize        = 64
	sectionHeaderSize = 64
	// maxSections is about 20 times those of a full H200.
	maxSections = 1 << 24
	// maxTable bounds any one table; the largest real ones have a few kilobytes.
	maxTable   = 1 << 20
	windowSize = 64 << 10
)

// A section is a part of the dump that is not empty.
type section struct {
	offset, size uint64
	// index is its own number, and its owner is the row numbered row of the section numbered link.
	index, link, row uint32
	rowSize          uint32
}

// A file is a dump whose sections are known. debug/elf would need a second and 300 MB to list those of a busy GPU.
type file struct {
	r    io.ReaderAt
	size uint64
	// sections holds those of each type, ordered by their owners.
	sections map[elf.SectionType][]section
	// window holds the bytes at windowAt. The tables of one warp lie close together.
	window   []byte
	windowAt uint64
	// budget is how much more may be read, so that sections which overlap cannot take forever.
	budget int64
	// err is the first failure. After it, every table is empty.
	err error
}

// sectionTable returns where the section headers are, if all of them are there. The driver writes them last.
func sectionTable(r io.ReaderAt, size int64) (offset, count uint64, err error) {
	var header elf.Header64
	head := make([]byte, headerSize)
	n, err := r.ReadAt(head, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, 0, err
	}
	_, _ = binary.Decode(head, le, &header)
	switch {
	case min(int64(n), size) < headerSize, header == elf.Header64{}: // the file may have grown since its size was taken
		return 0, 0, ErrCutShort
	case !IsELF(head):
		return 0, 0, errors.New("it is no CUDA GPU core dump")
	case elf.Type(header.Type) != elf.ET_CORE || elf.Machine(header.Machine) != elf.EM_CUDA:
		return 0, 0, fmt.Errorf("it is an ELF file (%v for %v), but no CUDA GPU core dump", elf.Type(header.Type), elf.Machine(header.Machine))
	case header.Shoff == 0 || header.Shoff > uint64(size-sectionHeaderSize):
		return 0, 0, ErrCutShort
	case header.Shentsize != sectionHeaderSize:
		return 0, 0, damaged("its section headers have %d bytes", header.Shentsize)
	}
	offset, count = header.Shoff, uint64(header.Shnum)
	if count == 0 { // too many for the file's header, so the first section's has the number
		if _, err := r.ReadAt(head, int64(offset)); err != nil {
			return 0, 0, err
		}
		count = le.Uint64(head[32:])
	}
	if count == 0 || count > (uint64(size)-offset)/sectionHeaderSize {
		return 0, 0, ErrCutShort
	}
	if count > maxSections {
		return 0, 0, fmt.Errorf("the GPU core dump has %d sections, and at most %d are read", count, maxSections)
	}
	return offset, count, nil
}

func open(r io.ReaderAt, size int64) (*file, error) {
	offset, count, err := sectionTable(r, size)
	if err != nil {
		return nil, err
	}
	f := &file{r: r, size: uint64(size), sections: map[elf.SectionType][]section{}, budget: 16*size + 16*maxTable}
	headers := bufio.NewReaderSize(io.NewSectionReader(r, int64(offset), int64(count*sectionHeaderSize)), windowSize)
	h := make([]byte, sectionHeaderSize)
	for i := range uint32(count) {
		if _, err := io.ReadFull(headers, h); err != nil {
			return nil, err
		}
		kind, rowSize := elf.SectionType(le.Uint32(h[4:])), le.Uint64(h[56:])
		s := section{offset: le.Uint64(h[24:]), size: le.Uint64(h[32:]), index: i, link: le.Uint32(h[40:]), row: le.Uint32(h[44:]), rowSize: uint32(rowSize)}
		least, isTable := rowSizes[kind]
		wanted := isTable || kind == imageSection || kind == elf.SHT_STRTAB
		switch {
		case !wanted || s.size == 0:
			continue
		case s.offset > f.size || s.size > f.size-s.offset:
			return nil, damaged("section %d lies past its end", i)
		case !isTable:
		case rowSize < least || rowSize > s.size || s.size > maxTable:
			return nil, damaged("section %d has %d bytes in rows of %d", i, s.size, rowSize)
		}
		f.sections[kind] = append(f.sections[kind], s)
	}
	if len(f.sections[deviceSection]) == 0 {
		return nil, damaged("it lists no device")
	}
	for _, list := range f.sections {
		slices.SortStableFunc(list, byOwner)
	}
	return f, nil
}

func byOwner(a, b section) int {
	return cmp.Or(cmp.Compare(a.link, b.link), cmp.Compare(a.row, b.row))
}

// child returns the section of a kind that belongs to a row of parent. Without one, it returns an empty section.
func (f *file) child(kind elf.SectionType, parent section, row int) section {
	if i, found := slices.BinarySearchFunc(f.sections[kind], section{link: parent.index, row: uint32(row)}, byOwner); found {
		return f.sections[kind][i]
	}
	return section{}
}

// rows returns a table's rows, which stay valid.
func (f *file) rows(s section) (rows [][]byte) {
	if s.size == 0 {
		return nil
	}
	data := bytes.Clone(f.bytes(s.offset, s.size))
	for ; len(data) >= int(s.rowSize); data = data[s.rowSize:] {
		rows = append(rows, data[:s.rowSize:s.rowSize])
	}
	return rows
}

// bytes returns a part of the file that is valid until the next call.
func (f *file) bytes(offset, size uint64) []byte {
	f.spend(size)
	if offset < f.windowAt || offset+size > f.windowAt+uint64(len(f.window)) {
		// A jump backwards or far ahead says that the neighbours will not be wanted.
		length := size
		if offset-f.windowAt < 2*windowSize {
			length = min(max(size, windowSize), f.size-offset)
		}
		f.window, f.windowAt = slices.Grow(f.window[:0], int(length))[:length], offset
		if f.spend(length); f.err == nil {
			_, f.err = io.ReadFull(io.NewSectionReader(f.r, int64(offset), int64(length)), f.window)
		}
	}
	if f.err != nil {
		return nil
	}
	return f.window[offset-f.windowAt:][:size]
}

func (f *file) spend(size uint64) {
	if f.budget -= int64(size); f.budget < 0 && f.err == nil {
		f.err = damaged("its sections overlap")
	}
}

// text returns a string of the dump's own table, which comes before that of the sections' names.
func (f *file) text(offset uint64) string {
	const most = 256
	tables := f.sections[elf.SHT_STRTAB]
	if len(tables) < 2 || offset >= tables[0].size {
		return ""
	}
	text, _, _ := bytes.Cut(f.bytes(tables[0].offset+offset, min(tables[0].size-offset, most)), []byte{0})
	return string(text)
}

func (f *file) devices() (devices []report.Device) {
	const name, target, most = 0, 16, 64
	rows := f.rows(f.sections[deviceSection][0])
	for _, row := range rows[:min(len(rows), most)] {
		devices = append(devices, report.Device{Vendor: "NVIDIA", Model: f.text(le.Uint64(row[name:])), Target: f.text(le.Uint64(row[target:]))})
	}
	return devices
}
