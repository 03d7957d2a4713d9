package aql

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/report"
)

// These tests compose what the real runtime does not give on the stand-in driver: newer layouts, and damage.

// The pages of a composed process.
const (
	queuePage uint64 = 0x100000 + iota*0x2000
	ringPage
	signalPage
	doorbellPage
	listPage
	imagePage
	codePage
	endOfPages

	kernelAt = codePage + 0x540
	signalAt = signalPage + 0x80
	slots    = 8
	gpuID    = 51234
)

type process struct {
	t    testing.TB
	data [endOfPages - queuePage]byte
	maps []module.Mapping
}

func (p *process) ReadAt(b []byte, off int64) (int, error) {
	if at := uint64(off); at+uint64(len(b)) > doorbellPage && at < doorbellPage+pageSize {
		p.t.Errorf("read %d bytes at %#x, in the doorbells", len(b), at)
	}
	return copy(b, p.data[uint64(off)-queuePage:]), nil
}

func (p *process) put(at uint64, values ...any) {
	for _, value := range values {
		n, err := binary.Encode(p.data[at-queuePage:], le, value)
		require.NoError(p.t, err)
		at += uint64(n)
	}
}

func newProcess(t testing.TB) *process {
	p := &process{t: t}
	for at := queuePage; at < endOfPages; at += 2 * pageSize {
		m := module.Mapping{Start: at, End: at + pageSize, Perms: "rw-p"}
		switch at {
		case doorbellPage:
			m.Path, m.Offset = "/dev/kfd", 3<<62|gpuID<<46
		case queuePage, codePage: // as on gfx11
			m.Path = "/dev/dri/renderD129"
		}
		p.maps = append(p.maps, m)
	}
	p.put(queuePage+queueRing, ringPage, signalPage, uint64(slots), uint64(3))
	p.put(queuePage+queueReadOffset, uint32(queueReadIndex))
	p.put(signalPage, int64(kindDoorbell), doorbellPage+8)
	p.put(signalPage+signalQueue, queuePage)

	const link, uri = listPage + 0x40, listPage + 0x80
	image := codeObjectWith(t, "_Z5scaleIfEvPT_.kd", kernelAt-codePage)
	p.put(imagePage, image)
	p.put(listPage+debugList, link)
	p.put(link, codePage, uri)
	p.put(uri, fmt.Appendf(nil, "memory://7#offset=%#x&size=%d", imagePage, len(image)))
	return p
}

func codeObjectWith(t testing.TB, symbol string, value uint64) []byte {
	const headerSize, sectionSize = 64, 64
	const symbols = headerSize + 3*sectionSize
	const text = symbols + 2*elf.Sym64Size
	header := elf.Header64{Type: uint16(elf.ET_DYN), Machine: uint16(elf.EM_AMDGPU), Version: 1, Shoff: headerSize, Shentsize: sectionSize, Shnum: 3}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var image bytes.Buffer
	for _, part := range []any{
		header,
		[]elf.Section64{
			{},
			{Type: uint32(elf.SHT_DYNSYM), Off: symbols, Size: 2 * elf.Sym64Size, Link: 2},
			{Type: uint32(elf.SHT_STRTAB), Off: text, Size: uint64(len(symbol) + 2)},
		},
		[]elf.Sym64{{}, {Name: 1, Value: value}},
		[]byte("\x00" + symbol + "\x00"),
	} {
		require.NoError(t, binary.Write(&image, le, part))
	}
	return image.Bytes()
}

// queue fills the ring from the index read on.
func (p *process) queue(read uint64, packets ...[]any) {
	p.put(queuePage+queueReadIndex, read)
	p.put(queuePage+queueWriteIndex, read+uint64(len(packets)))
	for i, packet := range packets {
		p.put(ringPage+(read+uint64(i))%slots*packetSize, packet...)
	}
}

func launch(kind uint16, kernel uint64) []any {
	return []any{kind, uint16(2), [4]uint16{256, 1, 1}, [5]uint32{1000, 2, 1}, kernel}
}

func (p *process) look() ([]Queue, error) {
	modules := module.NewSet()
	defer modules.Close()
	return (&Reader{debug: listPage}).Read(Process{Space: modules.Space("", p.maps, nil), Memory: p})
}

func (p *process) head() *report.Packet {
	queues, err := p.look()
	require.NoError(p.t, err)
	require.Len(p.t, queues, 1)
	return queues[0].Head
}

func TestHeadLiesPastRetiredPacketsAndTheRingsEnd(t *testing.T) {
	p := newProcess(t)
	p.queue(2*slots-2, launch(typeInvalid, 0), launch(typeInvalid, kernelAt), launch(typeDispatch, kernelAt), launch(typeDispatch, 0))
	queues, err := p.look()
	require.NoError(t, err)
	assert.Equal(t, []Queue{{GPU: fmt.Sprint(gpuID), Queue: report.Queue{
		ID: 3, Ring: report.Address(ringPage), Finished: 2 * slots, Pending: 2, Slots: slots, Previous: "scale<float>",
		Head: &report.Packet{Kind: report.PacketLaunch, Kernel: "scale<float>", Grid: report.Size{4, 2, 1}, Block: report.Size{256, 1, 1}},
	}}}, queues)
}

func TestExtendedLaunchCountsClusters(t *testing.T) {
	p := newProcess(t)
	p.queue(0, []any{
		uint16(typeVendor), uint16(formatExtendedDispatch), [4]uint16{64, 2, 1}, uint32(8), [2]uint16{4, 1}, [4]uint8{2, 2, 1}, uint64(0), kernelAt,
	})
	assert.Equal(t, &report.Packet{Kind: report.PacketLaunch, Kernel: "scale<float>", Grid: report.Size{16, 8, 1}, Block: report.Size{64, 2, 1}}, p.head())
}

func TestBarriers(t *testing.T) {
	barrier := func(kind uint64, signals ...uint64) []any { return []any{kind, signals} }
	completes := []any{uint64(typeBarrierAnd), [6]uint64{}, signalAt}
	for name, c := range map[string]struct {
		packets [][]any
		want    report.Packet
	}{
		"met":               {[][]any{barrier(typeBarrierAnd, signalAt+0x80)}, report.Packet{}},
		"one of two is met": {[][]any{barrier(typeBarrierOr, signalAt, signalAt+0x80)}, report.Packet{}},
		"on the host":       {[][]any{barrier(typeBarrierAnd, signalAt)}, report.Packet{AwaitsOutside: true}},
		"on its own queue":  {[][]any{barrier(typeBarrierAnd, signalAt), completes}, report.Packet{AwaitsQueues: []int{3}}},
		"on a doorbell":     {[][]any{barrier(typeBarrierAnd, doorbellPage)}, report.Packet{AwaitsOutside: true}},
		"on a value": {
			[][]any{barrier(formatBarrierValue<<16, signalAt, 7, 0xff, 3)},
			report.Packet{AwaitsOutside: true, Condition: ">= 7", Value: 1},
		},
	} {
		p := newProcess(t)
		p.put(signalAt+signalValue, int64(1))
		p.queue(0, c.packets...)
		c.want.Kind = report.PacketBarrier
		assert.Equal(t, &c.want, p.head(), name)
	}
}

func TestWhatIsNotKnownGetsNoName(t *testing.T) {
	for name, damage := range map[string]func(*process){
		"a new type of packet":   func(p *process) { p.put(ringPage, uint16(9)) },
		"an address in a kernel": func(p *process) { p.queue(0, launch(typeDispatch, kernelAt+64)) },
		"an unmapped kernel":     func(p *process) { p.queue(0, launch(typeDispatch, 1<<40)) },
		"a freed code object":    func(p *process) { p.put(imagePage, uint64(0)) },
		"a file that is gone":    func(p *process) { p.put(listPage+0x80, []byte("file:///no/such%20file\x00")) },
		"a ring in the doorbells": func(p *process) {
			p.put(queuePage+queueRing, doorbellPage)
		},
	} {
		p := newProcess(t)
		p.queue(0, launch(typeDispatch, kernelAt))
		damage(p)
		queues, err := p.look()
		require.Error(t, err, name)
		for _, q := range queues {
			assert.Empty(t, q.Head.Kernel, name)
			assert.False(t, q.Head.Internal, name)
		}
	}
}

func TestAPageThatOnlyLooksLikeAQueue(t *testing.T) {
	p := newProcess(t)
	p.put(signalPage+signalQueue, ringPage)
	queues, err := p.look()
	require.NoError(t, err)
	assert.Empty(t, queues)
}

func FuzzDamagedMemory(f *testing.F) {
	f.Add(uint32(queueWriteIndex), uint64(1<<63))
	f.Add(uint32(queueReadIndex), ^uint64(0))
	f.Add(uint32(queueDoorbell), doorbellPage)
	f.Add(uint32(listPage+0x40+linkNext-queuePage), listPage+0x40)
	f.Fuzz(func(t *testing.T, at uint32, word uint64) {
		p := newProcess(t)
		p.queue(0, launch(typeDispatch, kernelAt))
		p.put(queuePage+uint64(at)%uint64(len(p.data)-8), word)
		queues, _ := p.look()
		for _, q := range queues {
			assert.GreaterOrEqual(t, q.Pending, 0)
			assert.LessOrEqual(t, q.Pending, q.Slots)
		}
	})
}
