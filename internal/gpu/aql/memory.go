// Package aql reads the ROCm runtime's queues, which hold AQL packets, from a process's memory.
//
// The layouts are those of the HSA specification, amd_hsa_queue.h and amd_hsa_signal.h.
// The GPU's firmware reads them too, so they change only by addition.
package aql

import (
	"encoding/binary"
	"io"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

var le = binary.LittleEndian

// safeMemory reads only mappings that are memory. A read of a doorbell or a register could act on the GPU.
type safeMemory struct {
	space *module.Space
	mem   io.ReaderAt
}

func (s safeMemory) ReadAt(p []byte, off int64) (int, error) {
	for at, end := uint64(off), uint64(off)+uint64(len(p)); at < end; {
		m, ok := s.space.Find(at)
		if !ok || !isMemory(m) {
			return 0, memory.ErrUnreadable
		}
		at = m.End
	}
	return s.mem.ReadAt(p, off)
}

// read fills p, and reports whether it could.
func (s safeMemory) read(p []byte, addr uint64) bool {
	n, _ := s.ReadAt(p, int64(addr))
	return n == len(p)
}

func isMemory(m module.Mapping) bool {
	switch {
	case m.Perms[0] != 'r':
		return false
	case isRenderNode(m), m.Path == "/dev/zero", strings.HasPrefix(m.Path, "/dev/shm/"):
		return true
	case strings.HasPrefix(m.Path, "/dev/"), strings.HasPrefix(m.Path, "/sys/"), strings.HasPrefix(m.Path, "/dmabuf"):
		return false
	}
	return isAnonymous(m) || strings.HasPrefix(m.Path, "/") || m.Path == "[heap]" || m.Path == "[stack]"
}

func isAnonymous(m module.Mapping) bool { return m.Path == "" || strings.HasPrefix(m.Path, "[anon:") }

func isRenderNode(m module.Mapping) bool { return strings.HasPrefix(m.Path, "/dev/dri/renderD") }
