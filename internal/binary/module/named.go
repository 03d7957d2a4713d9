package module

import (
	"path"
	"slices"
	"strings"
)

// Named returns a test, as [Space.Modules] takes one, of whether a file's name starts with any of the prefixes.
func Named(prefixes ...string) func(file string) bool {
	return func(file string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(path.Base(file), prefix) })
	}
}
