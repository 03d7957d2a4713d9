// Package module finds and reads the ELF files that a process has mapped.
//
// A [Set] holds each [File] once, however many processes use it. A [Space] is
// one process's mappings, and a [Module] is a file at its address in a space.
package module

import (
	"strconv"
	"strings"
)

// A Mapping is a line of /proc/PID/maps.
type Mapping struct {
	Start, End, Offset uint64
	Perms              string
	Dev                string
	Inode              uint64
	// Path is a file, a name such as "[stack]", or empty.
	Path    string
	Deleted bool
	// BuildID is the id that the file must have. It is set only for a dump from a log.
	BuildID string
}

// Executable reports whether the mapping holds code.
func (m Mapping) Executable() bool { return len(m.Perms) > 2 && m.Perms[2] == 'x' }

const vdso = "[vdso]"

// mayBeModule reports whether the mapping is code that an ELF image may describe.
func (m Mapping) mayBeModule() bool {
	return m.Executable() && (strings.HasPrefix(m.Path, "/") || m.Path == vdso)
}

func (m Mapping) sameFile(other Mapping) bool {
	return m.Inode == other.Inode && m.Dev == other.Dev && m.Path == other.Path
}

// ParseMaps reads the text of /proc/PID/maps, and skips lines that are not mappings.
func ParseMaps(text []byte) []Mapping {
	all := string(text)
	maps := make([]Mapping, 0, strings.Count(all, "-")/3)
	for line := range strings.Lines(all) {
		if m, ok := parseMapping(strings.TrimRight(line, "\r\n")); ok {
			maps = append(maps, m)
		}
	}
	return maps
}

func parseMapping(line string) (m Mapping, ok bool) {
	ok = true
	field := func(end string) (text string) {
		text, line, _ = strings.Cut(strings.TrimLeft(line, " "), end)
		return text
	}
	number := func(end string, base int) uint64 {
		n, err := strconv.ParseUint(field(end), base, 64)
		ok = ok && err == nil
		return n
	}
	m.Start, m.End = number("-", 16), number(" ", 16)
	m.Perms = field(" ")
	m.Offset = number(" ", 16)
	m.Dev = field(" ")
	m.Inode = number(" ", 10)
	m.Path, m.Deleted = strings.CutSuffix(strings.TrimLeft(line, " "), " (deleted)")
	return m, ok && m.Start < m.End && len(m.Perms) == 4
}
