package shim

import (
	"slices"
	"strconv"
	"strings"
)

// Mark adds a watcher's id to an environment. The shim reports crashes to the
// innermost watcher, and every watcher finds its orphans by the returned marker.
func Mark(environ []string, id uint64) (marked []string, marker string) {
	marker = strconv.FormatUint(id, 16)
	return edit(environ, "HANGWATCH_WATCHERS", func(old string) string { return join(old, ",", marker) }), marker
}

// Preload has the object at path loaded after whatever the environment preloads already.
func Preload(environ []string, path string) []string {
	environ = edit(environ, "LD_PRELOAD", func(old string) string {
		// Two versions would each take the other's handler for the program's.
		if strings.Contains(old, filePrefix) {
			return old
		}
		return join(old, ":", path)
	})
	const anyOrder = "verify_asan_link_order=0"
	return edit(environ, "ASAN_OPTIONS", func(old string) string {
		if strings.Contains(old, anyOrder) {
			return old
		}
		return join(anyOrder, ":", old)
	})
}

// ShareTerminal tells the shim that a Ctrl-C to this process group reaches the watcher too.
func ShareTerminal(environ []string, group int) []string {
	return edit(environ, "HANGWATCH_TERMINAL", func(string) string { return strconv.FormatInt(int64(group), 16) })
}

func edit(environ []string, name string, change func(old string) string) []string {
	old := ""
	environ = slices.DeleteFunc(slices.Clone(environ), func(entry string) bool {
		value, found := strings.CutPrefix(entry, name+"=")
		if found {
			old = value
		}
		return found
	})
	return append(environ, name+"="+change(old))
}

func join(a, separator, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + separator + b
}
