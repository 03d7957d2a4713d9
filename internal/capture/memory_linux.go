package capture

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// A memoryFile is /proc/PID/mem. It is safe for concurrent use.
type memoryFile struct {
	path string
	keep bool

	mu     sync.RWMutex
	fd     int  // 0 when it is not open
	closed bool // its pid may be another's by now

	// bounded gives each read a deadline of its own; stalled says that one has missed it.
	bounded, stalled atomic.Bool
}

func (m *memoryFile) open() error {
	fd, err := unix.Open(m.path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if !m.keep {
		return unix.Close(fd)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.fd = fd
	return nil
}

// boundReads is for work that runs under no step's deadline. A driver can keep a process's memory locked for ever.
func (m *memoryFile) boundReads() {
	if m != nil {
		m.bounded.Store(true)
	}
}

func (m *memoryFile) hasStalled() bool { return m != nil && m.stalled.Load() }

func (m *memoryFile) ReadAt(p []byte, offset int64) (int, error) {
	if !m.bounded.Load() {
		return m.read(p, offset)
	}
	if m.stalled.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	own := make([]byte, len(p)) // a read that is left behind must not write to p later
	var n int
	err, answered := stall.Within(grace, func() (err error) {
		n, err = m.read(own, offset)
		return err
	})
	if !answered {
		m.stalled.Store(true)
		return 0, os.ErrDeadlineExceeded
	}
	return copy(p, own[:n]), err
}

func (m *memoryFile) read(p []byte, offset int64) (n int, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.closed {
		return 0, os.ErrClosed
	}
	fd := m.fd
	if fd == 0 {
		if fd, err = unix.Open(m.path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return 0, err
		}
		defer unix.Close(fd)
	}
	if n, err = unix.Pread(fd, p, offset); err == nil && n < len(p) {
		err = unix.EIO
	}
	return max(n, 0), err
}

func (m *memoryFile) close() {
	if m == nil || !m.mu.TryLock() { // a read that is stuck keeps its descriptor
		return
	}
	defer m.mu.Unlock()
	if m.closed = true; m.fd != 0 {
		_ = unix.Close(m.fd)
		m.fd = 0
	}
}
