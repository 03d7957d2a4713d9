package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/lang/stdio"
)

// Fields of the io module's objects, counted from the end of the object header.
const (
	textBuffer       = 16
	textPending      = 120
	textPendingCount = 128

	writerBuffer     = 40
	writerPosition   = 48
	writerStart      = 72
	writerEnd        = 80
	bufferOwner      = 96
	writerBufferSize = 104
)

// Unflushed returns the end of what was printed to sys.stdout, then to
// sys.stderr, and has not left the process. It leaves out a stream whose descriptor is not wanted.
func (in *Interpreter) Unflushed(mem *memory.Cache, wanted func(fd int) bool) string {
	if in == nil {
		return ""
	}
	r := newReader(mem, in.layout)
	sys := r.sys(in.main)
	var text []byte
	var seen []uint64
	// A stream that replaces one of the originals often wraps the same writer.
	first := func(object uint64, typ string) bool {
		if r.typeOf(object) != typ || slices.Contains(seen, object) {
			return false
		}
		seen = append(seen, object)
		return true
	}
	for _, name := range []string{"__stdout__", "stdout", "__stderr__", "stderr"} {
		if !first(sys[name], "_io.TextIOWrapper") {
			continue
		}
		fields := sys[name] + r.header
		writer := r.word(fields + textBuffer)
		if file := r.attribute(writer, "raw"); r.typeOf(file) == "_io.FileIO" && !wanted(r.int32(file+r.header)) {
			continue
		}
		if first(writer, "_io.BufferedWriter") {
			text = append(text, r.buffered(writer+r.header)...)
		}
		text = append(text, r.pending(fields)...)
	}
	return stdio.Tail(text)
}

// buffered returns what a BufferedWriter holds.
func (r *reader) buffered(fields uint64) []byte {
	start, end := r.word(fields+writerStart), r.word(fields+writerEnd)
	// An empty one ends at -1.
	if start > end || end > r.word(fields+writerBufferSize) || end != r.word(fields+writerPosition) {
		return nil
	}
	size := min(end-start, stdio.MaxText)
	return r.bytes(r.word(fields+writerBuffer)+end-size, size)
}

// pending returns what a TextIOWrapper has not passed to its writer: one
// bytes or ASCII str, or a list of those.
func (r *reader) pending(fields uint64) []byte {
	r.failed = false
	pieces := []uint64{r.word(fields + textPending)}
	if list := pieces[0]; r.typeOf(list) == "list" {
		pieces = r.items(list, maxEntries)
	}
	var kept [][]byte // the last piece first
	var total uint64
	room := uint64(stdio.MaxText)
	for _, piece := range slices.Backward(pieces) {
		at, width := r.content(piece)
		if width != 1 {
			return nil
		}
		size := r.size(piece)
		total += size
		if n := min(size, room); n > 0 {
			kept, room = append(kept, slices.Clone(r.bytes(at+size-n, n))), room-n
		}
	}
	if total != r.word(fields+textPendingCount) || r.failed {
		return nil
	}
	slices.Reverse(kept)
	return slices.Concat(kept...)
}
