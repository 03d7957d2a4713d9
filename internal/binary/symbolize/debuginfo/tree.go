package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sort"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

const (
	maxDepth = 1024
	// maxHops bounds the references that are followed for one name.
	maxHops = 64
	noScope = -1
)

// A tree is the outline of a unit: its namespaces, classes and functions, and
// the inlined calls at the addresses that it was made for.
type tree struct {
	scopes []scope // in order of offset
	spans  []span  // whose owners are indexes of scopes
}

type scope struct {
	offset, end uint64
	parent      int
	// hasCode says that it holds one of the addresses.
	hasCode bool
}

// outline reads the unit for the sorted addrs.
func (u *unit) outline(addrs []uint64) *tree {
	t := new(tree)
	u.tree = t
	// open has, for each entry whose children are being read, the scope that they are in.
	open := []int{noScope}
	var e entry
	c := u.body
	for c.More() && len(open) < maxDepth {
		offset, current := c.Pos(), open[len(open)-1]
		a := u.abbrevs.next(&c)
		if a == nil {
			if len(open) > 1 {
				if open = open[:len(open)-1]; open[len(open)-1] != current {
					t.scopes[current].end = offset
				}
			}
			continue
		}
		isScope, hasCode := a.children, false
		switch a.tag {
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			u.read(&c, a, &e)
			// The calls inlined into a function that is not wanted, or was discarded, do not count.
			isInWanted := current != noScope && t.scopes[current].hasCode
			if a.tag == dwarf.TagSubprogram || isInWanted {
				hasCode = t.addSpans(u, &e, addrs)
			}
			// An inlined call declares nothing, and such calls are most of an optimized unit.
			if a.tag == dwarf.TagInlinedSubroutine && !hasCode && u.skipChildren(&c, &e) {
				continue
			}
			isScope = isScope || hasCode
		case dwarf.TagNamespace, dwarf.TagClassType, dwarf.TagStructType, dwarf.TagUnionType:
			u.skip(&c, a)
		default:
			u.skip(&c, a)
			isScope = false
		}
		if isScope {
			t.scopes = append(t.scopes, scope{offset: offset, end: c.Pos(), parent: current, hasCode: hasCode})
			current = len(t.scopes) - 1
		}
		if a.children {
			open = append(open, current)
		}
	}
	if c.Failed() || len(open) > 1 {
		// Entries were read out of step, and there is no telling from where.
		u.data.damaged(".debug_info", u.offset)
		*t = tree{}
	}
	return t
}

// addSpans adds, for the next scope, the code of e that holds any of addrs, and reports whether there is some.
func (t *tree) addSpans(u *unit, e *entry, addrs []uint64) bool {
	if len(addrs) == 0 {
		return false
	}
	before := len(t.spans)
	t.spans = u.appendRanges(t.spans, e, uint64(len(t.scopes)))
	kept := slices.DeleteFunc(t.spans[before:], func(s span) bool {
		i, _ := slices.BinarySearch(addrs, s.low)
		return i == len(addrs) || !s.holds(addrs[i])
	})
	t.spans = t.spans[:before+len(kept)]
	return len(kept) > 0
}

// skipChildren moves c, which stands after e, to e's sibling, if e says where that is.
func (u *unit) skipChildren(c *memory.Cursor, e *entry) bool {
	sibling := u.offset + e.sibling.n
	if e.sibling.class != classUnitRef || sibling < c.Pos() {
		return false
	}
	c.Seek(sibling)
	return true
}

// innermost returns the deepest function or inlined call at addr.
func (t *tree) innermost(addr uint64) int {
	found := noScope
	for _, s := range t.spans {
		// Of several functions with the same code, the first stands for all.
		if s.holds(addr) && (found == noScope || t.scopes[s.owner].offset < t.scopes[found].end) {
			found = int(s.owner)
		}
	}
	return found
}

// around returns the scope that the entry at an offset is declared in.
func (t *tree) around(offset uint64) int {
	i := sort.Search(len(t.scopes), func(i int) bool { return t.scopes[i].offset >= offset }) - 1
	for i != noScope && t.scopes[i].end <= offset {
		i = t.scopes[i].parent
	}
	return i
}

// callsAt returns the calls at each of the sorted addrs.
func (u *unit) callsAt(addrs []uint64) [][]Call {
	places, ok := u.lineTable().find(addrs)
	if !ok {
		u.data.damaged(".debug_line", u.root.lineTable.n)
	}
	t := u.outline(addrs)
	calls := make([][]Call, len(addrs))
	for i, addr := range addrs {
		calls[i] = u.callsIn(t, addr, places[i])
	}
	return calls
}

// callsIn names the innermost call at addr, whose place is given, and those that it was inlined into.
func (u *unit) callsIn(t *tree, addr uint64, call Call) []Call {
	var calls []Call
	for i := t.innermost(addr); i != noScope; i = t.scopes[i].parent {
		e, _ := u.entryAt(t.scopes[i].offset)
		call.Function = u.nameOf(t.scopes[i].offset)
		if e.tag != dwarf.TagInlinedSubroutine {
			break
		}
		calls = append(calls, call)
		if call = (Call{}); e.callFile.class != classAbsent {
			call = Call{File: u.lineTable().file(e.callFile.n), Line: int(int32(e.callLine.n))}
		}
	}
	return append(calls, call)
}

// nameOf returns the qualified name of the function at an offset.
func (u *unit) nameOf(offset uint64) string {
	var parts []string // innermost first
	var name string
	for range maxHops {
		e, ok := u.entryAt(offset)
		if !ok {
			break
		}
		if symbol := u.text(e.linkageName, u.body); strings.HasPrefix(symbol, "_Z") || strings.HasPrefix(symbol, "_R") {
			parts = append(parts, module.Demangle(symbol))
			break
		}
		// The entry that declares it says which scope it is in.
		if name = cmp.Or(name, u.text(e.name, u.body)); e.origin.class != classAbsent {
			if u, offset = u.follow(e.origin); u == nil {
				parts = append(parts, name)
				break
			}
			continue
		}
		parts, name = append(parts, cmp.Or(name, placeholder(e.tag, parts))), ""
		t := u.tree
		if t == nil {
			t = u.outline(nil)
		}
		outer := t.around(offset)
		if outer == noScope {
			break
		}
		offset = t.scopes[outer].offset
	}
	if len(parts) == 0 || parts[0] == "" {
		return ""
	}
	slices.Reverse(parts)
	return strings.TrimPrefix(strings.Join(parts, "::"), "__GI_")
}

// placeholder stands for a scope with no name, whose members so far are inner.
func placeholder(tag dwarf.Tag, inner []string) string {
	switch {
	case len(inner) == 0:
		return ""
	case tag == dwarf.TagNamespace:
		return "(anonymous namespace)"
	case strings.HasPrefix(inner[len(inner)-1], "operator()"):
		return "{lambda}"
	}
	return "{unnamed type}"
}
