package output

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// A filter finds any of many keywords at several gigabytes a second.
//
// It cuts the text into groups of four bytes and looks up the hash of each.
// Wherever a keyword lies, seven of its bytes cover one whole group, and eleven
// cover two in a row. Only there is the text compared with the keyword.
type filter struct {
	// marks says what a group may be. Bit 4 is a group with none before it. Bits 1 to 3
	// are the first group of a pair, and bits 5 to 7 its second, in one of three sets.
	marks [1 << hashBits]uint8
	// chains and group.next hold 1 + an index of groups, by the low bits of the hash.
	chains   [2048]uint16
	groups   []group
	keywords []keyword
}

type keyword struct {
	text string
	// anyCase is set for a keyword that has no capitals.
	anyCase bool
}

// A group is the four bytes of a keyword at which it is compared.
type group struct {
	folded                uint32
	keyword, offset, next uint16
}

const (
	hashBits     = 15
	shortKeyword = 7
	longKeyword  = 11
	blockSize    = 32
)

// fold makes capitals equal to small letters, and some other bytes equal too.
func fold(p []byte) uint32 { return binary.LittleEndian.Uint32(p) | 0x20202020 }

func hash(folded uint32) uint32 { return folded * 0x9e3779b1 >> (32 - hashBits) }

// newFilter takes keywords of at least seven bytes.
func newFilter(keywords []string) *filter {
	f := &filter{groups: make([]group, 0, 4*len(keywords)), keywords: make([]keyword, len(keywords))}
	for k, text := range keywords {
		f.keywords[k] = keyword{text, text == strings.ToLower(text)}
		end := rarestEnd(text)
		for offset := end - shortKeyword; offset+4 <= end; offset++ {
			set := 0
			if offset >= 4 {
				set = 1 + len(f.groups)%3
				f.marks[hash(fold([]byte(text[offset-4:offset])))] |= 1 << set
			}
			folded := fold([]byte(text[offset : offset+4]))
			f.marks[hash(folded)] |= 0x10 << set
			chain := f.chain(folded)
			f.groups = append(f.groups, group{folded, uint16(k), uint16(offset), *chain})
			*chain = uint16(len(f.groups))
		}
	}
	return f
}

// rarestEnd returns the end of the eleven bytes of a keyword that other text is least
// likely to share. Single words are common, so it takes those that span the most.
func rarestEnd(text string) int {
	best, most := len(text), 0
	for end := len(text); end >= longKeyword; end-- {
		gaps := 0
		for i := end - longKeyword + 2; i < end-2; i++ {
			if !isLetter(text[i]) && text[i] != text[i-1] {
				gaps++
			}
		}
		if gaps > most {
			best, most = end, gaps
		}
	}
	return best
}

func (f *filter) chain(folded uint32) *uint16 { return &f.chains[int(hash(folded))%len(f.chains)] }

// search calls found with the number and place of each keyword in p, until it returns false.
// Keywords come in the order of their ends, to within a group.
func (f *filter) search(p []byte, found func(keyword, at int) bool) {
	var previous uint64
	for i := 0; i < len(p); i += blockSize {
		var suspects uint64
		if len(p)-i >= blockSize {
			var skipped int
			skipped, suspects, previous = f.skip(p[i:], previous)
			i += skipped
		} else {
			var padded [blockSize]byte
			copy(padded[:], p[i:])
			_, suspects, _ = f.skip(padded[:], previous)
		}
		for suspects != 0 {
			n := bits.TrailingZeros64(suspects) / 8
			suspects &^= 0xff << (8 * n)
			if at := i + 4*n; at+4 <= len(p) && !f.compare(p, at, found) {
				return
			}
		}
	}
}

// skip passes over the blocks without a suspect group, and stops at the last whole one.
// It returns a byte for each group of that block in suspects and marks. previous
// is the marks of the block before p. Nearly all the time of a flood is spent here.
func (f *filter) skip(p []byte, previous uint64) (skipped int, suspects, marks uint64) {
	table := &f.marks
	for {
		b := (*[blockSize]byte)(p[skipped:])
		marks = uint64(table[hash(fold(b[0:]))]) | uint64(table[hash(fold(b[4:]))])<<8 |
			uint64(table[hash(fold(b[8:]))])<<16 | uint64(table[hash(fold(b[12:]))])<<24 |
			uint64(table[hash(fold(b[16:]))])<<32 | uint64(table[hash(fold(b[20:]))])<<40 |
			uint64(table[hash(fold(b[24:]))])<<48 | uint64(table[hash(fold(b[28:]))])<<56
		firsts := marks<<12 | previous>>52 | 0x1010101010101010
		if suspects = marks & firsts & 0xf0f0f0f0f0f0f0f0; suspects != 0 || len(p)-skipped < 2*blockSize {
			return skipped, suspects, marks
		}
		skipped, previous = skipped+blockSize, marks
	}
}

// compare looks for the keywords that have the group at p[at:].
func (f *filter) compare(p []byte, at int, found func(keyword, at int) bool) bool {
	folded := fold(p[at:])
	for n := *f.chain(folded); n != 0; n = f.groups[n-1].next {
		g := &f.groups[n-1]
		start := at - int(g.offset)
		if g.folded == folded && start >= 0 && f.keywords[g.keyword].starts(p[start:]) && !found(int(g.keyword), start) {
			return false
		}
	}
	return true
}

func (k *keyword) starts(p []byte) bool {
	if len(p) < len(k.text) {
		return false
	}
	if !k.anyCase {
		return string(p[:len(k.text)]) == k.text
	}
	for i := range len(k.text) {
		if p[i]|0x20 != k.text[i]|0x20 {
			return false
		}
	}
	return true
}
