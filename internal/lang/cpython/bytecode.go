package cpython

import "slices"

const (
	maxBytecode  = 1 << 20
	maxVariables = 1 << 12
	// maxPath bounds the attributes in a row that are followed.
	maxPath = 8
)

// A program is what a code object does with names. Reading it tells which
// objects a thread has touched and may yet touch, without a search of the heap.
type program struct {
	// variables names the slots of a frame that come before its value stack.
	variables []string
	arguments int
	// assigned has the indexes of those that it stores to.
	assigned map[int]bool
	uses     []use  // in order of offset
	loops    []loop // in order of their ends
}

// A use is a variable with the attributes that are taken of it, such as self.inbox.put.
type use struct {
	offset int
	// variable is an index into the program's, or -1. global is set for a global;
	// with neither, the attributes are those of the result of an expression.
	variable int
	global   string
	path     []string
}

// A loop ends in a jump back to its start.
type loop struct{ start, end int }

func (r *reader) program(code uint64) *program {
	if p := r.programs[code]; p != nil {
		return p
	}
	p := &program{variables: r.strings(r.word(code + r.code.variables)), arguments: r.int32(code + r.code.arguments)}
	p.assigned = map[int]bool{}
	plain := len(p.variables)
	if r.minor <= 10 {
		free, cells := r.word(code+r.code.variables+8), r.word(code+r.code.variables+16)
		p.variables = slices.Concat(p.variables, r.strings(cells), r.strings(free))
	}
	if !p.decode(r.minor, r.bytecode(code), r.strings(r.word(code+r.code.names)), plain) {
		p.uses, p.loops = nil, nil
	}
	r.programs[code] = p
	return p
}

func (r *reader) strings(tuple uint64) (names []string) {
	for _, item := range r.items(tuple, maxVariables) {
		names = append(names, r.name(item))
	}
	return names
}

// bytecode prefers the copy that coverage tools ask for, as their probes hide instructions in the one that runs.
func (r *reader) bytecode(code uint64) []byte {
	original := r.word(code + r.code.original)
	if r.minor >= 12 {
		original = r.word(original)
	}
	if original != 0 || r.minor <= 10 {
		return r.data(original, maxBytecode)
	}
	if units := r.size(code); units <= maxBytecode/2 {
		return r.bytes(code+r.code.bytecode, 2*units)
	}
	return nil
}

// decode reports whether it understood every instruction.
func (p *program) decode(minor int, bytecode []byte, names []string, firstCell int) bool {
	table := opcodes[minor]
	inChain := false // the last use is on top of the stack
	for at, next, arg := 0, 0, 0; at+1 < len(bytecode); at = next {
		role := table.roles[bytecode[at]]
		next = at + 2 + 2*int(table.caches[bytecode[at]]-'0')
		if arg = (arg<<8 | int(bytecode[at+1])) & 0xffffff; role == opExtend {
			continue
		}
		extends := inChain
		inChain = true
		switch role {
		case opGlobalFlag, opAttributeFlag:
			arg >>= 1
		case opCell:
			arg += firstCell
		case opTwoVariables:
			p.uses = append(p.uses, use{offset: at, variable: arg >> 4})
			arg &= 15
		case opStoreAndLoad:
			p.assigned[arg>>4], arg = true, arg&15
		case opStore:
			p.assigned[arg] = true
		case opTwoStores:
			p.assigned[arg>>4], p.assigned[arg&15] = true, true
		}
		switch role {
		case opHidden:
			return false
		case opVariable, opCell, opTwoVariables, opStoreAndLoad:
			p.uses = append(p.uses, use{offset: at, variable: arg})
		case opGlobal, opGlobalFlag, opAttribute, opAttributeFlag:
			if arg >= len(names) {
				return false
			}
			p.addName(at, role, names[arg], extends)
		default:
			p.addJump(minor, role, arg, next)
			inChain = false
		}
		arg = 0
	}
	return !slices.ContainsFunc(p.uses, func(u use) bool { return u.variable >= len(p.variables) })
}

func (p *program) addName(at int, role byte, name string, extends bool) {
	switch last := len(p.uses) - 1; {
	case role == opGlobal || role == opGlobalFlag:
		p.uses = append(p.uses, use{offset: at, variable: -1, global: name})
	case extends && len(p.uses[last].path) < maxPath:
		p.uses[last].path = append(p.uses[last].path, name)
	default:
		p.uses = append(p.uses, use{offset: at, variable: -1, path: []string{name}})
	}
}

func (p *program) addJump(minor int, role byte, arg, next int) {
	target := next
	switch {
	case role == opJumpBack:
		target = next - 2*arg
	case role == opJumpTo && minor == 9:
		target = arg
	case role == opJumpTo:
		target = 2 * arg
	}
	if target < next {
		p.loops = append(p.loops, loop{target, next})
	}
}

// split returns the uses before an offset, and those after it.
func (p *program) split(offset int) (before, after []use) {
	i, _ := slices.BinarySearchFunc(p.uses, offset+1, func(u use, offset int) int { return u.offset - offset })
	return p.uses[:i], p.uses[i:]
}

// remaining returns the uses that can still be reached from an offset, in the order in which they would be.
func (p *program) remaining(offset int) []use {
	start := offset + 1
	for _, l := range slices.Backward(p.loops) {
		if l.end >= start {
			start = min(start, l.start)
		}
	}
	before, after := p.split(offset)
	skipped, _ := p.split(start - 1)
	return slices.Concat(after, before[len(skipped):])
}

// repeated returns the uses in the innermost loop around an offset.
func (p *program) repeated(offset int) []use {
	for _, l := range p.loops {
		if l.start <= offset && offset < l.end {
			skipped, _ := p.split(l.start - 1)
			upToEnd, _ := p.split(l.end - 1)
			return upToEnd[len(skipped):]
		}
	}
	return nil
}
