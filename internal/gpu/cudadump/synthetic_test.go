package cudadump

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

// A builder lays out a dump as the driver does, for sizes and damage that no recording has.
type builder struct {
	data     []byte
	sections []elf.Section64
}

func (b *builder) add(kind elf.SectionType, link, row, rowSize int, data []byte) int {
	b.sections = append(b.sections, elf.Section64{
		Type: uint32(kind), Link: uint32(link), Info: uint32(row), Entsize: uint64(rowSize), Off: uint64(len(b.data)), Size: uint64(len(data)),
	})
	b.data = append(b.data, data...)
	return len(b.sections) - 1
}

func (b *builder) bytes() []byte {
	header := elf.Header64{Type: uint16(elf.ET_CORE), Machine: uint16(elf.EM_CUDA), Shoff: uint64(len(b.data)), Shentsize: sectionHeaderSize}
	copy(header.Ident[:], elf.ELFMAG)
	b.sections[0].Size = uint64(len(b.sections)) // as for a count that the header has no room for
	_, _ = binary.Encode(b.data, le, header)
	data, _ := binary.Append(b.data, le, b.sections)
	return data
}

// crowd builds a launch of blocks of 1024 threads, in which only the very last stands apart.
func crowd(blocks int) *builder {
	const registers, predicates = elf.SHT_LOUSER + 5, elf.SHT_LOUSER + 17
	b := &builder{data: make([]byte, headerSize), sections: make([]elf.Section64, 1)}
	device := b.add(deviceSection, 0, 0, 88, make([]byte, 88))
	grid := make([]byte, 136)
	_, _ = binary.Encode(grid[gridSize:], le, []uint32{uint32(blocks), 1, 1, 1024, 1, 1})
	b.add(gridSection, device, 0, len(grid), grid)
	sms := b.add(smSection, device, 0, 48, make([]byte, 48*blocks))
	for block := range blocks {
		row := make([]byte, 56)
		le.PutUint32(row[blockIndex:], uint32(block))
		warps := b.add(warpSection, b.add(blockSection, sms, block, len(row), row), 0, 64, make([]byte, 32*64))
		for warp := range 32 {
			rows := make([]byte, 32*56)
			for lane := range 32 {
				le.PutUint64(rows[56*lane+threadPC:], 0x1000)
				le.PutUint32(rows[56*lane+threadIndex:], uint32(32*warp+lane))
			}
			if block == blocks-1 && warp == 31 {
				le.PutUint64(rows[56*31+threadPC:], 0x2000)
			}
			threads := b.add(threadSection, warps, warp, 56, rows)
			for lane := range 32 {
				b.add(callsSection, threads, lane, 24, make([]byte, 24))
				b.add(registers, threads, lane, 4, make([]byte, 192))
				b.add(predicates, threads, lane, 4, make([]byte, 32))
			}
		}
	}
	return b
}

func readBytes(data []byte) (*Dump, error) { return Read(bytes.NewReader(data), int64(len(data))) }

func TestOneThreadApartInACrowdComesFirst(t *testing.T) {
	dump, err := readBytes(crowd(24).bytes())
	require.NoError(t, err)
	require.Len(t, dump.Kernels, 1)
	assert.Equal(t, []report.WaveStack{
		{Count: 1, Threads: 1, Which: "block 23, thread 1023", Frames: []report.Frame{{PC: 0x2000}, {}}},
		{Count: 24 * 32, Threads: 24*1024 - 1, Which: "from block 0, thread 0", Frames: []report.Frame{{PC: 0x1000}, {}}},
	}, dump.Kernels[0].Stacks)
}

func TestSectionsMayComeInAnyOrder(t *testing.T) {
	want, err := readBytes(crowd(2).bytes())
	require.NoError(t, err)
	b := crowd(2)
	order := rand.New(rand.NewPCG(1, 2)).Perm(len(b.sections) - 1)
	shuffled := make([]elf.Section64, len(b.sections))
	for i, s := range b.sections[1:] {
		if s.Link != 0 {
			s.Link = uint32(1 + order[s.Link-1])
		}
		shuffled[1+order[i]] = s
	}
	b.sections = shuffled
	got, err := readBytes(b.bytes())
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestOverlappingSectionsAreRefused(t *testing.T) {
	b := crowd(1)
	b.data = append(b.data, make([]byte, maxTable)...)
	for i := range b.sections {
		if s := &b.sections[i]; elf.SectionType(s.Type) == callsSection {
			s.Off, s.Size, s.Entsize = 0, maxTable, maxTable
		}
	}
	_, err := readBytes(b.bytes())
	assert.ErrorContains(t, err, "its sections overlap")
}

// BenchmarkFullGPU reads 270,336 threads, as many as an H200 holds.
func BenchmarkFullGPU(b *testing.B) {
	data := crowd(264).bytes()
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		_, err := readBytes(data)
		require.NoError(b, err)
	}
}
