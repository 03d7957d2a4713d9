package debuginfo

import "math"

// Kinds of entry in a range list (DW_RLE_*).
const (
	rangeEnd = iota
	rangeBaseIndex
	rangeIndexToIndex
	rangeIndexLength
	rangeOffsets
	rangeBase
	rangeStartEnd
	rangeStartLength
)

const (
	maxRangeList = 1 << 20
	longestRange = 32
	// maxSpans bounds what entries that all share one long list can cost.
	maxSpans = 1 << 22
)

// appendRanges appends the code of an entry, as spans with the given owner.
func (u *unit) appendRanges(spans []span, e *entry, owner uint64) []span {
	add := func(low, high uint64) { spans = appendSpan(spans, span{low, high, owner}) }
	switch low := u.address(e.low); {
	case len(spans) > maxSpans:
	case e.ranges.class != classAbsent && u.version >= 5:
		u.readRangeList(e.ranges, add)
	case e.ranges.class != classAbsent:
		u.readRanges(e.ranges.n, add)
	case e.high.class == classNumber:
		add(low, low+e.high.n)
	default:
		add(low, u.address(e.high))
	}
	return spans
}

// readRanges reads a list of DWARF 4 and before.
func (u *unit) readRanges(offset uint64, add func(low, high uint64)) {
	base := u.address(u.root.low)
	for entries := openList(u.data.ranges, offset, maxRangeList); ; {
		c := entries.entry(longestRange)
		switch low, high := c.Uint(8), c.Uint(8); {
		case low == 0 && high == 0, c.Failed():
			return
		case low == math.MaxUint64:
			base = high
		default:
			add(base+low, base+high)
		}
	}
}

func (u *unit) readRangeList(at value, add func(low, high uint64)) {
	if table := u.root.rangesBase.n; at.class == classListIndex {
		c := open(u.data.rnglists, table+at.n*uint64(u.offsetSize), 8)
		at.n = table + c.Uint(u.offsetSize)
	}
	entries := openList(u.data.rnglists, at.n, maxRangeList)
	indexed := func() uint64 { return u.address(value{classAddressIndex, entries.ULEB()}) }
	// Offsets from a base of 0 that the list has set are those of discarded code.
	base, discarded := u.address(u.root.low), false
	for {
		switch c := entries.entry(longestRange); c.U8() {
		case rangeEnd:
			return
		case rangeBaseIndex:
			base = indexed()
			discarded = base == 0
		case rangeBase:
			base = c.Uint(8)
			discarded = base == 0
		case rangeOffsets:
			if low, high := base+c.ULEB(), base+c.ULEB(); !discarded {
				add(low, high)
			}
		case rangeIndexToIndex:
			add(indexed(), indexed())
		case rangeStartEnd:
			add(c.Uint(8), c.Uint(8))
		case rangeIndexLength:
			low := indexed()
			add(low, low+c.ULEB())
		case rangeStartLength:
			low := c.Uint(8)
			add(low, low+c.ULEB())
		default:
			u.data.damaged(".debug_rnglists", c.Pos())
			return
		}
	}
}
