package debuginfo

import (
	"cmp"
	"debug/dwarf"
	"slices"
	"sort"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
)

const (
	maxDepth = 1024
	// maxHops bounds the references that are followed for one name.
	maxHops = 64
	noScope = -1
)

// A tree is the outline of a unit: its namespaces, classes, functions and inlined calls.
type tree struct {
	scopes []scope // in order of offset
	spans  []span  // whose owners are indexes of scopes
}

type scope struct {
	offset, end uint64
	parent      int
	hasCode     bool
}

func (u *unit) outline() *tree {
	if u.tree != nil {
		return u.tree
	}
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
		spans := len(t.spans)
		isScope := a.children
		switch a.tag {
		case dwarf.TagSubprogram, dwarf.TagInlinedSubroutine:
			u.read(&c, a, &e)
			// The calls inlined into a discarded function may keep their offsets from 0.
			if a.tag == dwarf.TagSubprogram || current != noScope && t.scopes[current].hasCode {
				t.spans = u.appendRanges(t.spans, &e, uint64(len(t.scopes)))
			}
			isScope = isScope || len(t.spans) > spans
		case dwarf.TagNamespace, dwarf.TagClassType, dwarf.TagStructType, dwarf.TagUnionType:
			u.skip(&c, a)
		default:
			u.skip(&c, a)
			isScope = false
		}
		if isScope {
			t.scopes = append(t.scopes, scope{offset: offset, end: c.Pos(), parent: current, hasCode: len(t.spans) > spans})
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

func (u *unit) callsAt(addr uint64) []Call {
	var calls []Call
	t, lines := u.outline(), u.lineTable()
	call := lines.at(addr)
	for i := t.innermost(addr); i != noScope; i = t.scopes[i].parent {
		e, _ := u.entryAt(t.scopes[i].offset)
		call.Function = u.nameOf(t.scopes[i].offset)
		if e.tag != dwarf.TagInlinedSubroutine {
			break
		}
		calls = append(calls, call)
		if call = (Call{}); e.callFile.class != classAbsent {
			call = Call{File: lines.file(e.callFile.n), Line: int(int32(e.callLine.n))}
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
		t := u.outline()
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
