package cpython

// maxLineTable bounds a function's table of lines, in bytes.
const maxLineTable = 16 << 20

// A function is what a code object says about itself.
type function struct {
	name, file string
	firstLine  int
}

func (r *reader) function(code uint64) *function {
	f := r.functions[code]
	if f == nil {
		f = &function{
			name:      r.text(r.word(code + r.code.name)),
			file:      r.text(r.word(code + r.code.file)),
			firstLine: r.int32(code + r.code.firstLine),
		}
		r.functions[code] = f
	}
	return f
}

// line returns the line of a site, or 0 if it has none.
func (r *reader) line(s site) int {
	line, known := r.lineAt[s]
	if known {
		return line
	}
	table := r.data(r.word(s.code+r.code.lines), maxLineTable)
	switch first := r.function(s.code).firstLine; {
	case s.offset < 0:
		line = first
	case r.minor == 9:
		line = lineInSteps(table, first, s.offset)
	case r.minor == 10:
		line = lineInPairs(table, first, s.offset)
	default:
		line = lineInLocations(table, first, s.offset)
	}
	line = max(line, 0)
	r.lineAt[s] = line
	return line
}

// lineInSteps decodes the table of 3.9: pairs of a distance and the change of line after it.
func lineInSteps(table []byte, line, offset int) int {
	for ; len(table) >= 2 && int(table[0]) <= offset; table = table[2:] {
		offset -= int(table[0])
		line += int(int8(table[1]))
	}
	return line
}

// lineInPairs decodes the table of 3.10: pairs of a length and a change of line.
func lineInPairs(table []byte, line, offset int) int {
	const noLine = -128
	for ; len(table) >= 2; table = table[2:] {
		offset -= int(table[0])
		change := int(int8(table[1]))
		if change != noLine {
			line += change
		}
		if offset < 0 {
			if change == noLine {
				return 0
			}
			return line
		}
	}
	return 0
}

// lineInLocations decodes the table of 3.11 and later. Only the first byte of
// an entry has its top bit set, so the columns can be passed over unread.
func lineInLocations(table []byte, line, offset int) int {
	const (
		sameLine, nextLine, secondLine = 10, 11, 12
		noColumns, long, noLocation    = 13, 14, 15
	)
	for i, b := range table {
		if b&0x80 == 0 {
			continue
		}
		form := int(b >> 3 & 0xf)
		switch form {
		case nextLine, secondLine:
			line += form - sameLine
		case noColumns, long:
			line += signedVarint(table[i+1:])
		}
		if offset -= 2 * (int(b&7) + 1); offset < 0 {
			if form == noLocation {
				return 0
			}
			return line
		}
	}
	return 0
}

// signedVarint decodes groups of six bits, lowest first, with the sign in bit 0.
func signedVarint(data []byte) int {
	n := 0
	for i, b := range data[:min(len(data), 6)] {
		n |= int(b&0x3f) << (6 * i)
		if b&0x40 == 0 {
			break
		}
	}
	if n&1 != 0 {
		return -(n >> 1)
	}
	return n >> 1
}
