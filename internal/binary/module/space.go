package module

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// neighbours bounds the search among mappings for the other parts of a module.
const neighbours = 16

// ErrNoModule is the error for an address that no file was loaded at.
var ErrNoModule = errors.New("no module at this address")

// A Space is the address space of one process. Files are opened when first
// needed, and stay readable after the process has died. It is safe for concurrent use.
type Space struct {
	set     *Set
	procDir string
	maps    []Mapping
	mem     io.ReaderAt
	// modules has an entry for each mapping of a file's code, by its index.
	modules map[int]func() (*Module, error)
	exe     func() string
}

// Space returns the address space with the given mappings. procDir is /proc/PID,
// or "" for a dump from a log, whose files are opened by path. mem may be nil.
func (s *Set) Space(procDir string, maps []Mapping, mem io.ReaderAt) *Space {
	byStart := func(a, b Mapping) int { return cmp.Compare(a.Start, b.Start) }
	if !slices.IsSortedFunc(maps, byStart) {
		maps = slices.SortedFunc(slices.Values(maps), byStart)
	}
	space := &Space{set: s, procDir: procDir, maps: maps, mem: mem, modules: map[int]func() (*Module, error){}}
	for i, m := range maps {
		if m.mayBeModule() {
			space.modules[i] = sync.OnceValues(func() (*Module, error) { return space.load(i) })
		}
	}
	space.exe = sync.OnceValue(func() (path string) {
		if procDir != "" {
			path, _ = os.Readlink(procDir + "/exe")
		}
		return strings.TrimSuffix(path, " (deleted)")
	})
	return space
}

// Hold keeps the files mapped until release is called, for work that may outlive [Set.Close].
func (s *Space) Hold() (release func()) {
	s.set.hold(+1)
	return func() { s.set.hold(-1) }
}

// Mappings returns all mappings in order of address. The caller must not change them.
func (s *Space) Mappings() []Mapping { return s.maps }

// Find returns the mapping that holds addr.
func (s *Space) Find(addr uint64) (Mapping, bool) {
	i, ok := s.index(addr)
	if !ok {
		return Mapping{}, false
	}
	return s.maps[i], true
}

func (s *Space) index(addr uint64) (int, bool) {
	i := sort.Search(len(s.maps), func(i int) bool { return s.maps[i].Start > addr }) - 1
	return i, i >= 0 && addr < s.maps[i].End
}

// Module returns the module whose code or data, .bss included, is at addr.
func (s *Space) Module(addr uint64) (*Module, error) {
	at, ok := s.index(addr)
	if !ok {
		return nil, ErrNoModule
	}
	if load := s.modules[at]; load != nil {
		return load()
	}
	// Data belongs to the nearest code before it, or else after it.
	for _, step := range [...]int{-1, +1} {
		for i := at + step; i != at+step*neighbours; i += step {
			if load := s.modules[i]; load != nil {
				if m, err := load(); err == nil && m.File.loads(addr-m.Bias) {
					return m, nil
				}
				break
			}
		}
	}
	return nil, ErrNoModule
}

// Modules returns the readable modules whose paths match, in order of address.
func (s *Space) Modules(match func(path string) bool) []*Module {
	var found []*Module
	for i := range s.maps {
		if !s.maps[i].mayBeModule() || !match(s.maps[i].Path) {
			continue
		}
		m, err := s.modules[i]()
		if err != nil {
			continue
		}
		if n := len(found); n == 0 || found[n-1].Path != m.Path || found[n-1].Bias != m.Bias {
			found = append(found, m)
		}
	}
	return found
}

// Executable returns the main program, or nil if it cannot be read.
func (s *Space) Executable() *Module {
	exe := s.exe()
	if exe == "" {
		// The kernel puts the program below its libraries.
		if i := slices.IndexFunc(s.maps, Mapping.mayBeModule); i >= 0 {
			exe = s.maps[i].Path
		}
	}
	if found := s.Modules(func(path string) bool { return path == exe }); len(found) > 0 {
		return found[0]
	}
	return nil
}

// Object returns the demangled name of the variable that covers addr, and addr's offset in it.
func (s *Space) Object(addr uint64) (name string, offset uint64, ok bool) {
	m, err := s.Module(addr)
	if err != nil {
		return "", 0, false
	}
	sym := m.covering(addr-m.Bias, objects)
	if sym.Name == "" {
		return "", 0, false
	}
	return Demangle(sym.Name), addr - m.Bias - sym.Addr, true
}

// Maps returns the mappings that hold code, with their build ids.
func (s *Space) Maps() []report.Map {
	list := make([]report.Map, 0, len(s.modules))
	page := make([]byte, headerSize)
	for i, m := range s.maps {
		if m.Executable() {
			list = append(list, report.Map{
				Path: m.Path, BuildID: s.buildID(i, page),
				Start: report.Address(m.Start), End: report.Address(m.End), Offset: report.Address(m.Offset),
			})
		}
	}
	return list
}

// buildID prefers one read of memory to opening the file.
func (s *Space) buildID(i int, page []byte) string {
	if s.maps[i].BuildID != "" || s.modules[i] == nil {
		return s.maps[i].BuildID
	}
	if header := s.header(i, page); header != nil {
		// conda's libraries have no id, and PyTorch maps hundreds.
		isLibraryWithNone := strings.Contains(s.maps[i].Path, ".so") && header.hasAllNotes()
		if header.buildID != "" || isLibraryWithNone {
			return header.buildID
		}
	}
	if m, err := s.modules[i](); err == nil {
		return m.BuildID()
	}
	return ""
}
