package module

import (
	"debug/elf"
	"fmt"
	"io"
	"strings"
	"sync"
)

const (
	// maxInflated and maxRatio keep a damaged size from becoming an allocation.
	maxInflated = 4 << 30
	maxRatio    = 256
	inflateStep = 32 << 10
)

// A Stream is a debug section that is inflated only as far as it is read.
// It is safe for concurrent use.
type Stream struct {
	size uint64

	mu     sync.Mutex
	data   []byte
	source *elf.Section // nil when data is all that there will be
	reader io.Reader
	err    error
}

// Stream returns a section such as ".debug_info"; it is empty if the file has none.
func (f *File) Stream(name string) *Stream {
	s := f.elf.Section(name)
	compressed := s != nil && s.Flags&elf.SHF_COMPRESSED != 0
	if s == nil {
		if s = f.elf.Section(".z" + strings.TrimPrefix(name, ".")); s != nil {
			// The old format's size is known once it is opened, which changes the header.
			private := *s
			s, compressed = &private, true
			s.Open()
		}
	}
	switch {
	case s == nil || s.Type == elf.SHT_NOBITS:
		return &Stream{}
	case f.span(s.Offset, s.FileSize) == nil:
		return &Stream{err: fmt.Errorf("%s lies outside the file", name)}
	case !compressed:
		return &Stream{size: s.FileSize, data: f.span(s.Offset, s.FileSize)}
	case s.Size > min(maxInflated, maxRatio*s.FileSize+1<<20):
		return &Stream{err: fmt.Errorf("%s claims to inflate to %d bytes", name, s.Size)}
	}
	return &Stream{size: s.Size, source: s}
}

// Size returns the length of the whole section.
func (s *Stream) Size() uint64 { return s.size }

// Prefix returns the start of the section: n bytes or more, unless it is shorter or damaged.
func (s *Stream) Prefix(n uint64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	have := uint64(len(s.data))
	if s.source == nil || n <= have {
		return s.data
	}
	if s.reader == nil {
		s.reader, s.data = s.source.Open(), make([]byte, 0, s.size)
	}
	got, err := io.ReadFull(s.reader, s.data[have:min(max(n, have+inflateStep), s.size)])
	s.data = s.data[:have+uint64(got)]
	if err != nil {
		s.err = fmt.Errorf("%s: %w", s.source.Name, err)
	}
	if err != nil || uint64(len(s.data)) == s.size {
		s.source, s.reader = nil, nil
	}
	return s.data
}

// Err says why the section is shorter than it should be.
func (s *Stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
