package module

import (
	"errors"
	"io/fs"
	"os"
	"sync"
)

// A Set holds files that are mapped once and shared between processes. It keeps
// no descriptor open, and is safe for concurrent use.
type Set struct {
	mu     sync.Mutex
	files  map[identity]func() (*File, error)
	mapped [][]byte
	// images holds the copies from memory, which forks of one process share; copied is their size.
	images map[imageKey]func() *File
	copied uint64
	holds  int
	closed bool
}

// An identity tells files apart, and a file from what was later copied over it.
type identity struct {
	dev, inode     uint64
	size, modified int64
}

var errClosed = errors.New("the set of files is closed")

// NewSet returns an empty set.
func NewSet() *Set {
	return &Set{files: map[identity]func() (*File, error){}, images: map[imageKey]func() *File{}}
}

// Close unmaps the files, at once or when the last [Space.Hold] is released.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.unmapIfUnused()
}

func (s *Set) hold(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds += change
	s.unmapIfUnused()
}

func (s *Set) unmapIfUnused() {
	if !s.closed || s.holds > 0 {
		return
	}
	for _, data := range s.mapped {
		unmapFile(data)
	}
	s.mapped, s.files = nil, nil
}

// open returns the ELF file at path.
func (s *Set) open(path string) (*File, error) {
	// Merely opening a device can block, or have an effect.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: path, Err: ErrNotELF}
	}
	id := identify(info)
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, errClosed
	}
	load := s.files[id]
	if load == nil {
		load = sync.OnceValues(func() (*File, error) { return s.load(path, id) })
		s.files[id] = load
	}
	s.mu.Unlock()

	file, err := load()
	if err != nil {
		// Another path to the same file may be allowed.
		s.mu.Lock()
		delete(s.files, id)
		s.mu.Unlock()
	}
	return file, err
}

func (s *Set) load(path string, id identity) (*File, error) {
	data, err := mapFile(path, id)
	if err != nil {
		return nil, err
	}
	s.hold(+1)
	defer s.hold(-1)
	file, err := Parse(data)
	if err != nil {
		unmapFile(data)
		return nil, err
	}
	file.id = id
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mapped = append(s.mapped, data)
	if s.closed {
		return nil, errClosed
	}
	return file, nil
}
