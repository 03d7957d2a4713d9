package relay

import (
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/output"
)

const (
	firstBuffer = 4 << 10
	// A flood gets a pipe and a buffer of this size, which spare it most context switches.
	floodBuffer = 256 << 10
	// A reader that takes this long over a write gets small ones, or it would look stuck.
	slowWrite = 50 * time.Millisecond
	// maxPipe is as much as a pipe of an ordinary user can hold.
	maxPipe = 1 << 20
)

// A stream is one pipe from the command.
type stream struct {
	from, commandEnd *os.File
	to               *sink
	scan             *output.Stream
	writingSince     atomic.Int64

	done chan struct{}
	// These two may be read once done is closed.
	open bool // someone can still write to it
	err  error
}

func (s *stream) finished() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *stream) copy() {
	defer close(s.done)
	buffer := make([]byte, firstBuffer)
	for {
		n, err := s.from.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.open = s.copyRest(buffer)
		}
		began := time.Now()
		if err != nil || !s.pass(buffer[:n], began) {
			return
		}
		switch {
		case time.Since(began) > slowWrite:
			buffer = buffer[:firstBuffer]
		case n == len(buffer) && n < floodBuffer:
			if 4*n == floodBuffer && cap(buffer) < floodBuffer {
				widen(s.from)
				widen(s.to.file) // so that the reader has work while we scan
			}
			buffer = slices.Grow(buffer, 3*n)[:4*n]
		}
	}
}

// widen makes room for a flood in file, if that is a pipe.
func widen(file *os.File) {
	control(file, func(fd int) {
		if size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil && size < floodBuffer {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodBuffer)
		}
	})
}

// copyRest passes on what the pipe holds now, and reports whether it is still open.
func (s *stream) copyRest(buffer []byte) (open bool) {
	for total := 0; total <= maxPipe; {
		n, err := 0, error(nil)
		control(s.from, func(fd int) { n, err = unix.Read(fd, buffer) })
		if n <= 0 || !s.pass(buffer[:n], time.Now()) {
			return errors.Is(err, unix.EAGAIN)
		}
		total += n
	}
	return true
}

// pass reports whether the stream goes on.
func (s *stream) pass(p []byte, now time.Time) bool {
	// In a flood, scanning costs as much as the copy, so it gets another core.
	if len(p) >= floodBuffer/4 {
		var scanning sync.WaitGroup
		scanning.Go(func() { s.scan.Scan(p, now) })
		defer scanning.Wait()
	} else {
		s.scan.Scan(p, now)
	}
	s.writingSince.Store(now.UnixNano())
	err := s.to.write(p)
	s.writingSince.Store(0)
	// The command is to meet a closed reader as it would unwrapped, but a full disk must not raise SIGPIPE.
	broken := errors.Is(err, unix.EPIPE)
	if s.err == nil && (!broken || s.to.plain) {
		s.err = err
	}
	if broken || err != nil && s.to.plain {
		_ = s.from.Close()
		return false
	}
	return true
}

// copyForever serves a daemon for as long as this process lives.
func (s *stream) copyForever() {
	_ = s.from.SetReadDeadline(time.Time{})
	_, _ = io.Copy(s.to.w, s.from)
	_ = s.from.Close()
	s.to.close()
}
