package output

import (
	"encoding/binary"
	"strings"
)

// A filter finds any of many keywords at several gigabytes a second.
//
// It hashes only every fourth group of four bytes. Wherever a keyword lies, one
// of the four groups that start at four successive bytes of it is among them,
// so a keyword needs at least seven bytes.
type filter struct {
	// slots holds, for each hash, 1 + the index in buckets of the groups with that hash.
	slots   [1 << hashBits]uint16
	buckets [][]group
}

// A group is four bytes of a keyword.
type group struct {
	folded  uint32
	offset  int
	keyword string
	// anyCase is set for a keyword that has no capitals.
	anyCase bool
}

const (
	hashBits   = 14
	minKeyword = 7
	// caseBits makes capitals equal to small letters, and some other bytes equal too.
	caseBits = 0x2020202020202020
)

func hash(folded uint32) uint32 { return folded * 0x9e3779b1 >> (32 - hashBits) }

func newFilter(keywords []string) *filter {
	f := &filter{buckets: make([][]group, 0, 4*len(keywords))}
	for _, keyword := range keywords {
		first, anyCase := rarestPart(keyword), keyword == strings.ToLower(keyword)
		for offset := first; offset < first+4; offset++ {
			folded := binary.LittleEndian.Uint32([]byte(keyword[offset:offset+4])) | caseBits>>32
			slot := &f.slots[hash(folded)]
			if *slot == 0 {
				f.buckets = append(f.buckets, nil)
				*slot = uint16(len(f.buckets))
			}
			f.buckets[*slot-1] = append(f.buckets[*slot-1], group{folded, offset, keyword, anyCase})
		}
	}
	return f
}

// commonWords are frequent in any log, so that their groups would raise many false alarms.
const commonWords = "      error: failed to memory kernel launch timeout device stream test info with the of in for " +
	"cuda hip gpu rank time allocation operation status address waiting ====== ------ 0x0000 "

// rarestPart returns where the seven bytes start that are least like common words.
func rarestPart(keyword string) int {
	keyword = strings.ToLower(keyword)
	best, fewest := 0, len(keyword)
	for first := 0; first+minKeyword <= len(keyword) && fewest > 0; first++ {
		common := 0
		for offset := first; offset < first+4; offset++ {
			if strings.Contains(commonWords, keyword[offset:offset+4]) {
				common++
			}
		}
		if common < fewest {
			best, fewest = first, common
		}
	}
	return best
}

// index returns the start of a keyword in the first line of p that has one, or -1.
func (f *filter) index(p []byte) int {
	for i := 0; i+4 <= len(p); {
		i += f.skip(p[i:])
		for end := min(i+skipBlock, len(p)); i+4 <= end; i += 4 {
			folded := binary.LittleEndian.Uint32(p[i:]) | caseBits>>32
			slot := f.slots[hash(folded)]
			if slot == 0 {
				continue
			}
			for n := range f.buckets[slot-1] {
				if g := &f.buckets[slot-1][n]; g.folded == folded && g.offset <= i && g.starts(p[i-g.offset:]) {
					return i - g.offset
				}
			}
		}
	}
	return -1
}

const skipBlock = 32

// skip returns the length of the leading blocks in which no hash is a keyword's.
// Nearly all the time of a flood is spent here.
func (f *filter) skip(p []byte) int {
	slots, rest := &f.slots, p
	for len(rest) > skipBlock {
		a := binary.LittleEndian.Uint64(rest) | caseBits
		b := binary.LittleEndian.Uint64(rest[8:]) | caseBits
		c := binary.LittleEndian.Uint64(rest[16:]) | caseBits
		d := binary.LittleEndian.Uint64(rest[24:]) | caseBits
		if slots[hash(uint32(a))]|slots[hash(uint32(a>>32))]|slots[hash(uint32(b))]|slots[hash(uint32(b>>32))]|
			slots[hash(uint32(c))]|slots[hash(uint32(c>>32))]|slots[hash(uint32(d))]|slots[hash(uint32(d>>32))] != 0 {
			break
		}
		rest = rest[skipBlock:]
	}
	return len(p) - len(rest)
}

func (g *group) starts(p []byte) bool {
	if len(p) < len(g.keyword) {
		return false
	}
	if !g.anyCase {
		return string(p[:len(g.keyword)]) == g.keyword
	}
	for i := range len(g.keyword) {
		if p[i]|0x20 != g.keyword[i]|0x20 {
			return false
		}
	}
	return true
}
