package module

import (
	"debug/elf"
	"sync"
)

// maxImage bounds what is copied from memory in place of a file, and maxImages all such copies together.
const maxImage, maxImages = 256 << 20, 1 << 30

// An imageKey is equal for the mappings that hold the same code at the same place.
type imageKey struct {
	buildID     string
	inode, bias uint64
}

// copyImage rebuilds the loaded part of a file from memory. It may return nil.
func (s *Space) copyImage(i int) *File {
	header := s.header(i, make([]byte, headerSize))
	if header == nil {
		return nil
	}
	bias, err := header.bias(s.maps[i])
	if err != nil {
		return nil
	}
	var segments []*elf.Prog
	var size, total uint64
	for _, p := range header.elf.Progs {
		if p.Type == elf.PT_DYNAMIC || p.Type == elf.PT_LOAD {
			if total += p.Filesz; p.Off > maxImage || p.Filesz > maxImage || total > maxImage {
				return nil
			}
			segments, size = append(segments, p), max(size, p.Off+p.Filesz)
		}
	}
	return s.set.image(imageKey{header.buildID, s.maps[i].Inode, bias}, size, func() *File { return s.copySegments(segments, size, bias) })
}

func (s *Space) copySegments(segments []*elf.Prog, size, bias uint64) *File {
	data := make([]byte, size)
	for _, p := range segments {
		if _, err := s.mem.ReadAt(data[p.Off:p.Off+p.Filesz], int64(bias+p.Vaddr)); err != nil {
			return nil
		}
	}
	f := parseLoaded(data)
	if f != nil {
		f.relocatedBy = bias
	}
	return f
}

// image returns the copy with that key, which it makes if there is room.
func (s *Set) image(key imageKey, size uint64, copyIt func() *File) *File {
	s.mu.Lock()
	once := s.images[key]
	if once == nil && s.copied+size <= maxImages {
		once = sync.OnceValue(copyIt)
		s.images[key], s.copied = once, s.copied+size
	}
	s.mu.Unlock()
	if once == nil {
		return nil
	}
	f := once()
	if f == nil { // its process may have gone, and another can still be read
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.images[key] != nil {
			delete(s.images, key)
			s.copied -= size
		}
	}
	return f
}
