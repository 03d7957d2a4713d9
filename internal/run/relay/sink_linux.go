package relay

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// A sink is where a stream goes.
type sink struct {
	w io.Writer
	// file is our own duplicate of a destination that is a file. With it the
	// caller may close its own, and a broken stdout does not kill this process.
	file *os.File
	// plain says that w is some other writer of the caller's.
	plain bool

	turn    chan struct{} // a lock that can be waited for with a deadline
	midLine bool
	closed  atomic.Bool
}

func newSink(w io.Writer) (*sink, error) {
	s := &sink{w: w, turn: make(chan struct{}, 1)}
	switch w := w.(type) {
	case nil:
		s.w = io.Discard
	case *os.File:
		duplicate, err := -1, os.ErrClosed
		control(w, func(fd int) { duplicate, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3) })
		if err != nil {
			return nil, &os.PathError{Op: "dup", Path: w.Name(), Err: err}
		}
		s.file = os.NewFile(uintptr(duplicate), w.Name())
		s.w = blocking{s.file}
	default:
		s.plain = true
	}
	return s, nil
}

// blocking waits for room even after another process that shares the file has
// made it non-blocking, as Node and ssh do.
type blocking struct{ file *os.File }

func (b blocking) Write(p []byte) (written int, err error) {
	for {
		n, err := b.file.Write(p[written:])
		if written += n; !errors.Is(err, unix.EAGAIN) {
			return written, err
		}
		control(b.file, func(fd int) { _, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1) })
	}
}

func (s *sink) write(p []byte) error {
	s.turn <- struct{}{}
	defer s.yield()
	if s.closed.Load() {
		return os.ErrClosed
	}
	s.midLine = p[len(p)-1] != '\n'
	_, err := s.w.Write(p)
	return err
}

func (s *sink) takeTurn(patience time.Duration) bool {
	select {
	case s.turn <- struct{}{}:
		return true
	default:
	}
	select {
	case s.turn <- struct{}{}:
		return true
	case <-time.After(patience):
		return false
	}
}

func (s *sink) yield() { <-s.turn }

func (s *sink) say(text string, patience time.Duration) (begun bool) {
	if text == "" {
		return true
	}
	if !s.takeTurn(patience) {
		return false
	}
	if s.midLine {
		text = "\n" + text
	}
	s.midLine = false
	_ = stall.Guard(stall.After(patience), func(watched stall.Wrap) error {
		defer s.yield()
		_, err := io.WriteString(watched(s.w), text)
		return err
	})
	return true
}

// unread reports whether the sink is a pipe that holds bytes.
func (s *sink) unread() (holds bool) {
	if s.file == nil {
		return false
	}
	control(s.file, func(fd int) {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
			holds = n > 0
		}
	})
	return holds
}

func (s *sink) close() {
	s.closed.Store(true)
	if s.file != nil {
		_ = s.file.Close()
	}
}
