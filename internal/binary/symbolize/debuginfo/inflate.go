package debuginfo

import (
	"context"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// inflateStep is how much is inflated between two looks at the deadline.
const inflateStep = 32 << 10

// headStart is how much of a section is inflated before it is known how much is needed.
const headStart = 256 << 10

// InflateLibc does the part of a lookup in glibc's DWARF that every stack of a thread needs. In Debian 12's,
// threads and locks are described in the first third of .debug_info, and clone3 far into .debug_line.
// With another layout it only saves less time.
func InflateLibc(ctx context.Context, f *module.File) {
	info, line := f.SharedStream(".debug_info"), f.SharedStream(".debug_line")
	inflate(ctx, info, info.Size()/3)
	inflate(ctx, line, line.Size()*3/4)
}

func inflate(ctx context.Context, s *module.Stream, size uint64) {
	size = min(size, s.Size())
	for have, want := uint64(0), uint64(0); have >= want && have < size && ctx.Err() == nil; {
		want = min(have+inflateStep, size)
		have = uint64(len(s.Prefix(want)))
	}
}

// inflateAhead puts other processors to work on what the units up to an offset will need.
func (d *Data) inflateAhead(ctx context.Context, offset uint64) (stop func()) {
	// The linker writes every section in the same order of units, and in about the same proportions.
	share := min(float64(offset)/float64(d.info.Size()+1), 1)
	sizes := map[*module.Stream]uint64{d.info: offset}
	for _, s := range [...]*module.Stream{d.abbrev, d.line, d.ranges, d.rnglists} {
		sizes[s] = uint64(share * float64(s.Size()))
	}
	// Most strings come with the first units, and the later ones share them.
	sizes[d.str] = max(headStart, uint64(1.25*share*float64(d.str.Size())))
	return inflateAside(ctx, sizes)
}

// inflateAside inflates each section to its size in the background.
func inflateAside(ctx context.Context, sizes map[*module.Stream]uint64) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	for s, size := range sizes {
		wg.Go(func() {
			// A fault shows again when the section is read.
			_ = memory.Guard(func() { inflate(ctx, s, size) })
		})
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

// record returns the body of a record that starts with its length, inflating just enough for it.
func record(s *module.Stream, offset uint64) (body memory.Cursor, offsetSize int) {
	const longestLength = 12
	c := memory.At(s.Prefix(offset+longestLength), offset)
	length, offsetSize := c.Length()
	if c.Failed() || length > s.Size() {
		c.Fail()
		return c, offsetSize
	}
	c = memory.At(s.Prefix(c.Pos()+length), c.Pos())
	return c.Sub(length), offsetSize
}

// open returns a cursor for something of unknown length, which may be up to limit bytes.
func open(s *module.Stream, offset, limit uint64) memory.Cursor {
	data := s.Prefix(offset + limit)
	return memory.At(data[:min(uint64(len(data)), offset+limit)], offset)
}

// A list is a run of short entries that is seldom near its limit, so it is inflated only as it is read.
type list struct {
	memory.Cursor
	stream *module.Stream
	end    uint64
}

func openList(s *module.Stream, offset, limit uint64) list {
	return list{open(s, offset, 0), s, offset + limit}
}

// entry returns the cursor, ready for an entry of up to size bytes.
func (l *list) entry(size uint64) *memory.Cursor {
	if !l.Failed() && l.End()-l.Pos() < size {
		data := l.stream.Prefix(l.Pos() + size)
		l.Cursor = memory.At(data[:min(uint64(len(data)), l.end)], l.Pos())
	}
	return &l.Cursor
}
