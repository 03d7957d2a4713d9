package module

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

const (
	// headerSize covers the program headers and, as linkers place it, the build id.
	headerSize = 4096
)

// ErrWrongFile says that a path now leads to another file than the one that was mapped.
var ErrWrongFile = errors.New("not the file that the process had loaded")

// load opens the module whose code is mapping i.
func (s *Space) load(i int) (*Module, error) {
	m := &Module{Path: s.maps[i].Path, Mapping: s.maps[i], space: s}
	var err error
	if m.Path == vdso {
		m.File, err = s.copyVDSO(s.maps[i])
	} else if m.File, err = s.openFile(i); err != nil {
		if image := s.copyImage(i); image != nil {
			m.File, m.Unopened, err = image, err, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if m.Bias, err = m.File.bias(s.maps[i]); err != nil {
		return nil, err
	}
	return m, nil
}

// openFile tries each way to the file: its path may be gone, or be in another mount namespace.
func (s *Space) openFile(i int) (*File, error) {
	m := s.maps[i]
	if s.procDir == "" {
		return s.openOffline(i)
	}
	paths := []string{fmt.Sprintf("%s/map_files/%x-%x", s.procDir, m.Start, m.End)}
	if s.exe() == m.Path {
		paths = append(paths, s.procDir+"/exe")
	}
	direct := len(paths)
	var err error
	for n, path := range append(paths, s.procDir+"/root"+m.Path, m.Path) {
		var f *File
		if f, err = s.set.open(path); err != nil {
			continue
		}
		linkedByKernel := n < direct && f.id.inode == m.Inode
		if linkedByKernel || s.isMapped(f, i, n <= direct) {
			return f, nil
		}
		err = ErrWrongFile
	}
	return nil, err
}

// isMapped reports whether f is the file of mapping i. ownView says that f was
// reached through /proc, which sees the mounts that the process sees.
func (s *Space) isMapped(f *File, i int, ownView bool) bool {
	m := s.maps[i]
	if f.id.inode == m.Inode && f.id.device() == m.Dev {
		return true
	}
	// On overlayfs and btrfs, maps and stat give different numbers for one file.
	header := s.header(i, make([]byte, headerSize))
	switch {
	case header == nil:
		return !m.Deleted && (ownView || f.id.inode == m.Inode)
	case header.buildID != "":
		return header.buildID == f.buildID
	}
	same := false
	_ = memory.Guard(func() { same = bytes.HasPrefix(header.data, f.data[:min(len(f.data), headerSize)]) })
	atItsPath := ownView && !m.Deleted
	mayBeIt := atItsPath || f.id.inode == m.Inode
	return same && mayBeIt
}

func (s *Space) openOffline(i int) (*File, error) {
	m, want := s.maps[i], s.maps[i].BuildID
	for j := i - 1; want == "" && j >= 0 && s.maps[j].sameFile(m); j-- {
		want = s.maps[j].BuildID
	}
	f, err := s.set.open(m.Path)
	switch {
	case err != nil:
		return nil, err
	case want != "" && want != f.buildID:
		return nil, fmt.Errorf("%w: its build id is %q, not %q", ErrWrongFile, f.buildID, want)
	case want == "" && m.Deleted:
		return nil, ErrWrongFile
	}
	return f, nil
}

// header reads into page the start of the file of mapping i, as the process has it. It may return nil.
func (s *Space) header(i int, page []byte) *File {
	if s.mem == nil {
		return nil
	}
	for j := i; j >= max(i-neighbours, 0); j-- {
		if m := s.maps[j]; m.Offset == 0 && m.sameFile(s.maps[i]) {
			if _, err := s.mem.ReadAt(page, int64(m.Start)); err != nil {
				return nil
			}
			return parseLoaded(page)
		}
	}
	return nil
}

// parseLoaded parses bytes from memory, where no section headers are. It may return nil.
func parseLoaded(data []byte) *File {
	const fileHeaderSize = 64
	if len(data) < fileHeaderSize {
		return nil
	}
	headers, err := elf.NewFile(withoutSections{bytes.NewReader(data)})
	if err != nil || headers.Class != elf.ELFCLASS64 {
		return nil
	}
	f := &File{data: data, elf: headers}
	f.buildID = f.findBuildID()
	return f
}

func (s *Space) copyVDSO(m Mapping) (*File, error) {
	if s.mem == nil {
		return nil, ErrNoModule
	}
	data, err := memory.NewCache(s.mem).Bytes(m.Start, int(m.End-m.Start))
	if err != nil {
		return nil, ErrNoModule
	}
	return Parse(data)
}
