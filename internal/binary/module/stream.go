package module

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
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
	name string
	size uint64

	mu   sync.Mutex
	data []byte
	// more returns a longer prefix. It is nil when data is all that there will be.
	more func(n int) ([]byte, error)
	err  error
}

// Stream returns a section such as ".debug_info"; it is empty if the file has none.
func (f *File) Stream(name string) *Stream {
	if s, ok := f.shared.Load(name); ok {
		return s.(*Stream)
	}
	return f.newStream(name)
}

// SharedStream is like Stream, but what it inflates is kept for all later readers of the file.
func (f *File) SharedStream(name string) *Stream {
	s, _ := f.shared.LoadOrStore(name, f.newStream(name))
	return s.(*Stream)
}

func (f *File) newStream(name string) *Stream {
	const headerSize, oldHeaderSize = 24, 12
	section, old := f.elf.Section(name), false
	if section == nil {
		section, old = f.elf.Section(".z"+strings.TrimPrefix(name, ".")), true
	}
	if section == nil || section.Type == elf.SHT_NOBITS {
		return &Stream{}
	}
	s, stored := &Stream{name: name, size: section.Size}, f.span(section.Offset, section.FileSize)
	switch {
	case stored == nil:
		return &Stream{err: fmt.Errorf("%s lies outside the file", name)}
	case old && len(stored) > oldHeaderSize:
		s.size = binary.BigEndian.Uint64(stored[len("ZLIB"):])
		s.more = inflateZlib(stored[oldHeaderSize:], s.size)
	case section.Flags&elf.SHF_COMPRESSED == 0 || len(stored) < headerSize:
		s.size, s.data = section.FileSize, stored
	case elf.CompressionType(stored[0]) == elf.COMPRESS_ZLIB:
		s.more = inflateZlib(stored[headerSize:], s.size)
	default:
		s.more = inflater(s.size, func() io.Reader { return section.Open() })
	}
	if s.more != nil && s.size > min(maxInflated, maxRatio*section.FileSize+1<<20) {
		return &Stream{err: fmt.Errorf("%s claims to inflate to %d bytes", name, s.size)}
	}
	return s
}

// inflater returns a function that reads on to a longer prefix. It opens and allocates at its first call.
func inflater(size uint64, open func() io.Reader) func(int) ([]byte, error) {
	var data []byte
	var reader io.Reader
	return func(n int) ([]byte, error) {
		if reader == nil {
			data, reader = make([]byte, 0, size), open()
		}
		_, err := io.ReadFull(reader, data[len(data):n])
		data = data[:n]
		return data, err
	}
}

// inflateZlib leaves out the stream's header and checksum, which only the whole section could be checked against.
func inflateZlib(stream []byte, size uint64) func(int) ([]byte, error) {
	const headerSize = 2
	return inflater(size, func() io.Reader {
		return flate.NewReader(bytes.NewReader(stream[min(headerSize, len(stream)):]))
	})
}

// Size returns the length of the whole section.
func (s *Stream) Size() uint64 { return s.size }

// Prefix returns the start of the section: n bytes or more, unless it is shorter or damaged.
func (s *Stream) Prefix(n uint64) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if have := uint64(len(s.data)); s.more != nil && n > have {
		if data, err := s.more(int(min(max(n, have+inflateStep), s.size))); err != nil {
			s.more, s.err = nil, fmt.Errorf("%s: %w", s.name, err)
		} else if s.data = data; uint64(len(data)) == s.size {
			s.more = nil
		}
	}
	return s.data
}

// Err says why the section is shorter than it should be.
func (s *Stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}
