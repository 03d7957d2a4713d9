// Package debuginfo finds the source lines and inlined calls at an address, in
// DWARF 2 to 5.
//
// debug/dwarf needs every section whole before it answers, and inflating them
// is most of what a lookup costs. This reader inflates each only as far as it
// must, decodes only the units that hold the addresses, and follows dwz's
// references into a supplementary file.
package debuginfo

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// A Call is a function, and the place in its source that is being run. Any part may be unknown.
type Call struct {
	Function, File string
	Line           int
}

// Data is the DWARF of one file. It is not safe for concurrent use, and reads
// mapped bytes, so use it under [memory.Guard].
type Data struct {
	info, abbrev, line, str, lineStr *module.Stream
	aranges, ranges, rnglists        *module.Stream
	addr, strOffsets                 *module.Stream
	supplement                       *Data

	units   map[uint64]*unit
	abbrevs map[abbrevKey]*abbrevTable
	// starts holds the offset of each unit up to the furthest that was needed, and of the next.
	starts []uint64

	// spans say which unit has which code. Those of the first surveyed units are complete.
	spans    []span
	listed   []uint64 // the units in .debug_aranges, sorted
	surveyed int

	damage error
}

// A span is a range of addresses that belongs to a unit or a function.
type span struct{ low, high, owner uint64 }

func (s span) holds(addr uint64) bool { return s.low <= addr && addr < s.high }

func ownerOf(spans []span, addr uint64) (uint64, bool) {
	for _, s := range spans {
		if s.holds(addr) {
			return s.owner, true
		}
	}
	return 0, false
}

// isDiscarded reports whether code that starts at addr is what the linker dropped and left near 0.
func isDiscarded(addr uint64) bool {
	const elfHeaderSize = 64
	return addr < elfHeaderSize
}

// appendSpan drops what is empty or discarded.
func appendSpan(spans []span, s span) []span {
	if isDiscarded(s.low) || s.low >= s.high {
		return spans
	}
	return append(spans, s)
}

// New returns the DWARF of a file. supplement, its dwz file, may be nil.
func New(f, supplement *module.File) *Data {
	d := &Data{
		info: f.Stream(".debug_info"), abbrev: f.Stream(".debug_abbrev"), line: f.Stream(".debug_line"),
		str: f.Stream(".debug_str"), lineStr: f.Stream(".debug_line_str"),
		aranges: f.Stream(".debug_aranges"), ranges: f.Stream(".debug_ranges"), rnglists: f.Stream(".debug_rnglists"),
		addr: f.Stream(".debug_addr"), strOffsets: f.Stream(".debug_str_offsets"),
		units: map[uint64]*unit{}, abbrevs: map[abbrevKey]*abbrevTable{}, starts: []uint64{0},
	}
	if supplement != nil {
		d.supplement = New(supplement, nil)
	}
	return d
}

// LookUp calls found for each address, with the calls that are inlined there,
// innermost first, and then the function. It leaves out the rest when ctx ends.
// The error describes damage, which the calls have been checked against.
func (d *Data) LookUp(ctx context.Context, addrs []uint64, found func(addr uint64, calls []Call)) error {
	if d.listed == nil {
		d.readAranges()
	}
	// The search for an address that no known unit holds, such as that of _start, may take all the time.
	var unknown []uint64
	byUnit := map[uint64][]uint64{}
	for _, addr := range slices.Sorted(slices.Values(addrs)) {
		if offset, ok := ownerOf(d.spans, addr); ok {
			byUnit[offset] = append(byUnit[offset], addr)
		} else {
			unknown = append(unknown, addr)
		}
	}
	d.lookUp(ctx, byUnit, found)
	d.lookUp(ctx, d.search(ctx, unknown, found), found)
	for _, s := range [...]*module.Stream{d.info, d.abbrev, d.line, d.str, d.lineStr, d.aranges, d.ranges, d.rnglists} {
		d.damage = cmp.Or(d.damage, s.Err())
	}
	return d.damage
}

// search sorts addresses by their units, and answers those that have none.
func (d *Data) search(ctx context.Context, addrs []uint64, found func(addr uint64, calls []Call)) map[uint64][]uint64 {
	if len(addrs) == 0 {
		return nil
	}
	// Every lookup needs the start of these, so another processor begins while the units are found.
	defer inflateAside(ctx, map[*module.Stream]uint64{d.info: headStart, d.str: headStart})()
	byUnit := map[uint64][]uint64{}
	for _, addr := range addrs {
		if offset, ok := d.unitFor(ctx, addr); ok {
			byUnit[offset] = append(byUnit[offset], addr)
		} else if ctx.Err() == nil {
			found(addr, nil)
		}
	}
	return byUnit
}

func (d *Data) lookUp(ctx context.Context, byUnit map[uint64][]uint64, found func(addr uint64, calls []Call)) {
	if len(byUnit) == 0 || ctx.Err() != nil {
		return
	}
	units := slices.Sorted(maps.Keys(byUnit))
	furthest := uint64(0)
	for _, offset := range units {
		if !d.mayBeAssembly(offset) {
			furthest = offset
		}
	}
	defer d.inflateAhead(ctx, furthest)()
	// From the end, while the other processors inflate.
	for len(units) > 0 && units[len(units)-1] > furthest {
		last := units[len(units)-1]
		calls := d.assemblyAt(ctx, last, byUnit[last])
		if calls == nil {
			break
		}
		for i, addr := range byUnit[last] {
			found(addr, calls[i:i+1])
		}
		units = units[:len(units)-1]
	}
	for _, offset := range units {
		if inflate(ctx, d.info, offset); ctx.Err() != nil {
			break
		}
		calls := make([][]Call, len(byUnit[offset]))
		if u := d.unitAt(offset); u != nil {
			calls = u.callsAt(byUnit[offset])
		}
		for i, addr := range byUnit[offset] {
			found(addr, calls[i])
		}
	}
}

func (d *Data) damaged(section string, offset uint64) {
	if d.damage == nil {
		d.damage = fmt.Errorf("%s is malformed near offset %#x", section, offset)
	}
}

// unitFor returns the offset of the unit whose code is at addr.
func (d *Data) unitFor(ctx context.Context, addr uint64) (uint64, bool) {
	for from := 0; ctx.Err() == nil; d.surveyed++ {
		if offset, ok := ownerOf(d.spans[from:], addr); ok {
			return offset, true
		}
		from = len(d.spans)
		// clang lists none of its units in .debug_aranges.
		if d.surveyed+1 >= len(d.starts) && !d.findNextUnit() {
			break
		}
		if offset := d.starts[d.surveyed]; !d.isListed(offset) {
			if u := d.unitAt(offset); u != nil {
				d.spans = u.appendRanges(d.spans, &u.root, offset)
			}
		}
	}
	return 0, false
}

func (d *Data) readAranges() {
	const smallestSet = 48
	table := d.aranges.Prefix(d.aranges.Size())
	d.listed, d.spans = make([]uint64, 0, len(table)/smallestSet), slices.Grow(d.spans, len(table)/smallestSet)
	for c := memory.At(table, 0); c.More(); {
		start := c.Pos()
		length, size := c.Length()
		set := c.Sub(length)
		version, offset, addressSize := set.Uint(2), set.Uint(size), set.Uint(2)
		if set.Take((start - set.Pos()) & 15); set.Failed() || version != 2 || addressSize != 8 {
			continue
		}
		for d.listed = append(d.listed, offset); set.More(); {
			low := set.Uint(8)
			d.spans = appendSpan(d.spans, span{low, low + set.Uint(8), offset})
		}
	}
	slices.Sort(d.listed)
}

func (d *Data) isListed(offset uint64) bool {
	_, ok := slices.BinarySearch(d.listed, offset)
	return ok
}
