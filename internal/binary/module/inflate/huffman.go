package inflate

import "math/bits"

const (
	maxCodeLength = 15
	// Codes of up to tableBits bits, which is nearly all, take one lookup.
	tableBits = 10
	tableMask = 1<<tableBits - 1

	endSymbol       = 256
	literalSymbols  = 288
	distanceSymbols = 32
)

// An entry holds a code's length in bits 0 to 5, its flags, how many extra
// bits follow it in bits 8 to 13, and its value in the upper half. 0 is no code.
type entry uint32

const (
	isLiteral entry = 1 << 6
	isEnd     entry = 1 << 7
)

func (e entry) length() uint { return uint(e & 63) }
func (e entry) extra() uint  { return uint(e >> 8 & 63) }
func (e entry) value() int   { return int(e >> 16) }

func literalEntry(symbol int) entry {
	switch n := entry(symbol - endSymbol - 1); {
	case symbol < endSymbol:
		return entry(symbol)<<16 | isLiteral
	case symbol == endSymbol:
		return isEnd
	case n < 8:
		return (n + 3) << 16
	case n < 28:
		extra := n/4 - 1
		return ((4+n%4)<<extra+3)<<16 | extra<<8
	case n == 28:
		return 258 << 16
	}
	return 0
}

func distanceEntry(symbol int) entry {
	switch n := entry(symbol); {
	case n < 4:
		return (n + 1) << 16
	case n < 30:
		extra := n/2 - 1
		return ((2+n%2)<<extra+1)<<16 | extra<<8
	}
	return 0
}

// A code is a canonical Huffman code.
type code struct {
	table [1 << tableBits]entry
	// Longer codes are found from how many have each length, and all entries in order.
	counts [maxCodeLength + 1]int
	sorted [literalSymbols]entry
}

// build reports whether the lengths make a code.
func (c *code) build(lengths []byte, entryOf func(symbol int) entry) bool {
	*c = code{}
	for _, n := range lengths {
		c.counts[n]++
	}
	var nextCode, nextIndex [maxCodeLength + 2]int
	for n := 1; n <= maxCodeLength; n++ {
		if nextCode[n]+c.counts[n] > 1<<n {
			return false
		}
		nextCode[n+1], nextIndex[n+1] = (nextCode[n]+c.counts[n])<<1, nextIndex[n]+c.counts[n]
	}
	for symbol, n := range lengths {
		if n == 0 {
			continue
		}
		e := entryOf(symbol) | entry(n)
		c.sorted[nextIndex[n]] = e
		for i := int(bits.Reverse16(uint16(nextCode[n])) >> (16 - n)); n <= tableBits && i <= tableMask; i += 1 << n {
			c.table[i] = e
		}
		nextCode[n]++
		nextIndex[n]++
	}
	return true
}

// find returns the entry for the code in the low bits of input.
func (c *code) find(input uint64) entry {
	if e := c.table[input&tableMask]; e != 0 {
		return e
	}
	return c.findLong(input)
}

func (c *code) findLong(input uint64) entry {
	word, first, index := int(bits.Reverse16(uint16(input))), 0, 0
	for n := 1; n <= maxCodeLength; n++ {
		if rank := word>>(16-n) - first; rank < c.counts[n] {
			return c.sorted[index+rank]
		}
		first, index = (first+c.counts[n])<<1, index+c.counts[n]
	}
	return 0
}
