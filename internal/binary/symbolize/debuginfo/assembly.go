package debuginfo

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"strings"
)

// Every thread's stack starts in glibc's clone3, which is written in assembly
// and lies far into the compressed .debug_info. Its line can be found without
// that section, which halves what a snapshot inflates.

// mayBeAssembly reports whether the unit at an offset is too small to describe
// more than its lines, going by where .debug_aranges puts the next one.
func (d *Data) mayBeAssembly(offset uint64) bool {
	const largest = 128
	next, _ := slices.BinarySearch(d.listed, offset+1)
	return d.isListed(offset) && next < len(d.listed) && d.listed[next]-offset <= largest
}

// assemblyAt returns the line at each of the sorted addrs, from .debug_line
// alone. It returns nil unless they are all in an assembler's source.
func (d *Data) assemblyAt(ctx context.Context, unitOffset uint64, addrs []uint64) []Call {
	var start uint64
	for _, s := range d.spans {
		if s.owner == unitOffset && s.holds(addrs[0]) {
			start = s.low
		}
	}
	// Without the 0 that opens the instruction, at which a search would stop every few bytes.
	setsStart := binary.LittleEndian.AppendUint64([]byte{9, lineSetAddress}, start)
	for offset := uint64(0); offset < d.line.Size() && ctx.Err() == nil; {
		c, _ := record(d.line, offset)
		// Before DWARF 5, only the unit knows the folder that the assembler ran in.
		if version := c.Uint(2); version >= 5 && bytes.Contains(c.Take(c.End()-c.Pos()), setsStart) {
			return d.assemblyLines(offset, addrs)
		}
		if c.Failed() {
			break
		}
		offset = c.End()
	}
	return nil
}

func (d *Data) assemblyLines(offset uint64, addrs []uint64) []Call {
	var t lineTable
	if !t.read(&unit{data: d}, offset) || len(t.dirs) == 0 {
		return nil
	}
	t.base = t.text(t.dirs[0].name)
	calls, _ := t.find(addrs)
	for _, call := range calls {
		if !strings.HasSuffix(strings.ToLower(call.File), ".s") {
			return nil
		}
	}
	return calls
}
