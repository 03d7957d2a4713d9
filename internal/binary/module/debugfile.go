package module

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

const debugRoot = "/usr/lib/debug"

// Debug returns the file with the module's DWARF: its own, a separate one, or
// nil. The error is about a separate file that exists but cannot be used.
func (m *Module) Debug() (*File, error) {
	m.debugOnce.Do(func() {
		if fault := memory.Guard(m.findDebug); fault != nil {
			m.debugErr = fault
		}
	})
	return m.debug, m.debugErr
}

func (m *Module) findDebug() {
	if m.File.Stream(".debug_info").Size() > 0 {
		m.debug, m.debugPath = m.File, m.Path
		return
	}
	id := m.BuildID()
	paths := buildIDPaths(id)
	link, _ := m.File.Raw(".gnu_debuglink")
	c := memory.At(link, 0)
	name := string(c.CString())
	c.Take(-c.Pos() & 3)
	checksum := uint32(c.Uint(4))
	if dir := path.Dir(m.Path); !c.Failed() {
		paths = append(paths, path.Join(dir, name), path.Join(dir, ".debug", name), path.Join(debugRoot, dir, name))
	}
	m.debug, m.debugPath, m.debugErr = m.search(paths, func(f *File) bool {
		// Equal build ids prove as much as the checksum, without a pass over the file.
		if id != "" && f.buildID != "" {
			return f.buildID == id
		}
		return !c.Failed() && crc32.ChecksumIEEE(f.data) == checksum
	})
}

// Supplement returns the file into which dwz moved the DWARF that the module
// shares with others, or nil. Call it under [memory.Guard].
func (m *Module) Supplement() (*File, error) {
	debug, _ := m.Debug()
	if debug == nil {
		return nil, nil
	}
	link, _ := debug.Raw(".gnu_debugaltlink")
	c := memory.At(link, 0)
	name, id := string(c.CString()), hex.EncodeToString(c.Take(c.End()-c.Pos()))
	if c.Failed() {
		return nil, nil
	}
	if !path.IsAbs(name) {
		name = path.Join(path.Dir(m.debugPath), name)
	}
	f, _, err := m.search(append(buildIDPaths(id), name), func(f *File) bool { return f.buildID == id })
	if f == nil && err == nil {
		err = fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	}
	return f, err
}

func buildIDPaths(id string) []string {
	if len(id) <= 2 {
		return nil
	}
	return []string{debugRoot + "/.build-id/" + id[:2] + "/" + id[2:] + ".debug"}
}

// search returns the first of paths that fits, under the process's root or ours.
func (m *Module) search(paths []string, fits func(*File) bool) (*File, string, error) {
	roots := []string{""}
	if m.space.procDir != "" {
		roots = []string{m.space.procDir + "/root", ""}
	}
	var problem error
	for _, name := range paths {
		for _, root := range roots {
			f, err := m.space.set.open(root + name)
			switch {
			case err == nil && f == m.File:
			case err == nil && fits(f):
				return f, name, nil
			case err == nil:
				problem = cmp.Or(problem, fmt.Errorf("%s is from another build", name))
			case root == "" && !errors.Is(err, fs.ErrNotExist):
				problem = cmp.Or(problem, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	return nil, "", problem
}
