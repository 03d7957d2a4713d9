package relay

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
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
	// A stream gets such a pipe only after this many bytes, as the pipes of a user share 64 MiB.
	longFlood = 16 << 20
)

// A stream is one pipe or pseudo-terminal from the command.
type stream struct {
	from, commandEnd *os.File
	to               *sink
	scan             *output.Stream
	keyboard         *keyboard // of a pseudo-terminal
	readerGone       atomic.Bool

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

// run copies until the stream ends or is interrupted. It calls closed if the command has closed its end.
func (s *stream) run(closed func()) {
	defer close(s.done)
	if s.to.kind == pipe || s.to.kind == socket {
		defer s.watchReader()()
	}
	if s.keyboard != nil {
		go s.keyboard.run(s.done)
	}
	switch err := s.copy(); {
	case s.readerGone.Load():
		s.open = false
		_ = s.from.Close()
	case errors.Is(err, io.EOF):
		closed()
	}
}

// interrupt ends the copying with what the pipe holds now.
func (s *stream) interrupt() { _ = s.from.SetReadDeadline(time.Unix(0, 1)) }

// watchReader closes our pipe as soon as the sink loses its reader. A command such as `tail -f` polls for that.
func (s *stream) watchReader() (stop func()) {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return func() {} // the next write will tell
	}
	// With no event asked for, only errors and hang-ups come.
	control(s.to.file, func(fd int) { _ = unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{}) })
	_ = unix.SetNonblock(poller, true)
	file := os.NewFile(uintptr(poller), "epoll")
	hungUp := func(fd uintptr) bool {
		n, _ := unix.EpollWait(int(fd), make([]unix.EpollEvent, 1), 0)
		return n > 0
	}
	go func() {
		if conn, err := file.SyscallConn(); err == nil && conn.Read(hungUp) == nil {
			s.readerGone.Store(true)
			s.interrupt()
		}
	}()
	return func() { _ = file.Close() }
}

// copy returns the error that ended the reading, if one did.
func (s *stream) copy() error {
	buffer, untilLong := make([]byte, firstBuffer), longFlood
	for {
		n, err := s.from.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			s.open = s.copyRest(buffer)
		}
		began := time.Now()
		if err != nil || !s.pass(buffer[:n], began) {
			return err
		}
		switch {
		case time.Since(began) > slowWrite:
			buffer = buffer[:firstBuffer]
		case n == len(buffer) && n < floodBuffer:
			if 4*n == floodBuffer && cap(buffer) < floodBuffer {
				widen(s.from, floodBuffer)
				widen(s.to.file, floodBuffer) // so that the reader has work while we scan
			}
			buffer = slices.Grow(buffer, 3*n)[:4*n]
		case len(buffer) == floodBuffer && untilLong > 0:
			if untilLong -= n; untilLong <= 0 {
				widen(s.from, maxPipe)
			}
		}
	}
}

// widen makes room for a flood in file, if that is a pipe.
func widen(file *os.File, size int) {
	control(file, func(fd int) {
		if now, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0); err == nil && now < size {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size)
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
	s.scan.Scan(p, now)
	s.to.lines.add(p)
	if s.keyboard != nil {
		s.keyboard.copyModes() // before a prompt shows
	}
	switch err := s.to.write(p, now); {
	case err == nil:
		return true
	case s.to.kind == plainWriter: // as os/exec has it
		s.err = err
	case !errors.Is(err, unix.EPIPE): // a full disk must not raise SIGPIPE
		s.err = cmp.Or(s.err, err)
		return true
	}
	_ = s.from.Close()
	return false
}

// copyForever serves a daemon for as long as this process lives.
func (s *stream) copyForever() {
	_ = s.from.SetReadDeadline(time.Time{})
	_, _ = io.Copy(s.to.w, s.from)
	_ = s.from.Close()
	s.to.close()
}
