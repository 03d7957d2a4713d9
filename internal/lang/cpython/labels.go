package cpython

import (
	"fmt"
	"slices"
	"strings"
)

// maxNamingScopes is how many of a waiter's calls are searched for the name of what it waits for.
const maxNamingScopes = 8

// label names an object for people, as in "the lock client.lock". All its waiters get the same label, and no other object does.
func (s *survey) label(st *strand, object uint64, noun string) string {
	if label, known := s.labels[object]; known {
		return label
	}
	label := "a " + noun
	if strings.ContainsAny(noun[:1], "aeR") {
		label = "an " + noun
	}
	if name := s.nameIn(st, object); name != "" {
		if label = "the " + noun + " " + name; s.labeled[label] {
			label += fmt.Sprintf(" (%#x)", object)
		}
		s.labeled[label] = true
	}
	s.labels[object] = label
	return label
}

// nameIn returns the expression by which a strand's code knows an object, or "". That of
// the code that waits is best, unless it is a mere argument and a caller has a better one.
func (s *survey) nameIn(st *strand, object uint64) (name string) {
	callers := st.scopes[len(st.plumbing()):]
	for _, sc := range callers[:min(len(callers), maxNamingScopes)] {
		found, lasting := s.nameInScope(sc, object)
		if lasting {
			return found
		}
		if name == "" {
			name = found
		}
	}
	if name != "" {
		return name
	}
	// It may be a private part of a queue or the like.
	for _, sc := range slices.Backward(st.plumbing()) {
		if found, lasting := s.nameInScope(sc, object); lasting {
			return found
		}
	}
	return ""
}

// nameInScope also says whether the name means the same outside the call.
func (s *survey) nameInScope(sc *scope, object uint64) (name string, lasting bool) {
	before, _ := sc.split(sc.offset)
	for _, u := range slices.Backward(before) {
		root := s.root(sc, u)
		value := root
		for n := 0; value != 0; n++ {
			if value == object || s.lockIn(value) == object {
				name, lasting = s.rootName(sc, u, root, n > 0)
				return strings.Join(append([]string{name}, u.path[:n]...), "."), lasting
			}
			if n == len(u.path) {
				break
			}
			value = s.attribute(value, u.path[n])
		}
	}
	return "", false
}

func (s *survey) rootName(sc *scope, u use, root uint64, hasPath bool) (name string, lasting bool) {
	if u.global != "" {
		return u.global, true
	}
	for key, value := range s.entries(sc.globals, maxVariables) {
		if value == root {
			return s.name(key), true
		}
	}
	if name = sc.variables[u.variable]; name == "self" && hasPath {
		return s.classOf(root).shortName(), true
	}
	return name, false
}
