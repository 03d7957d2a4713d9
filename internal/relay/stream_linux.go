package relay

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/output"
)

const (
	firstBuffer = 4 << 10
	// A flood gets a pipe and a buffer of this size, which spare it most context switches.
	floodBuffer = 256 << 10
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
		if err != nil || !s.pass(buffer[:n]) {
			return
		}
		if n == len(buffer) && n < floodBuffer {
			if buffer = make([]byte, 4*n); len(buffer) == floodBuffer {
				control(s.from, func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, floodBuffer) })
			}
		}
	}
}

// copyRest passes on what the pipe holds now, and reports whether it is still open.
func (s *stream) copyRest(buffer []byte) (open bool) {
	for total := 0; total <= maxPipe; {
		n, err := 0, error(nil)
		control(s.from, func(fd int) { n, err = unix.Read(fd, buffer) })
		if n <= 0 || !s.pass(buffer[:n]) {
			return errors.Is(err, unix.EAGAIN)
		}
		total += n
	}
	return true
}

// pass reports whether the stream goes on.
func (s *stream) pass(p []byte) bool {
	now := time.Now()
	s.scan.Scan(p, now)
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
		s.w = s.file
	default:
		s.plain = true
	}
	return s, nil
}

func (s *sink) write(p []byte) error {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	if s.closed.Load() {
		return os.ErrClosed
	}
	s.midLine = p[len(p)-1] != '\n'
	_, err := s.w.Write(p)
	return err
}

func (s *sink) say(text string, patience time.Duration) {
	if text == "" {
		return
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case s.turn <- struct{}{}:
	case <-timer.C:
		return
	}
	progress := make(chan struct{}, 1)
	go func() {
		defer func() { <-s.turn; close(progress) }()
		if s.midLine {
			text = "\n" + text
		}
		s.midLine = false
		for err := error(nil); text != "" && err == nil; {
			n := min(len(text), firstBuffer)
			_, err = io.WriteString(s.w, text[:n])
			text = text[n:]
			select {
			case progress <- struct{}{}:
			default:
			}
		}
	}()
	for more := true; more; timer.Reset(patience) {
		select {
		case _, more = <-progress:
		case <-timer.C:
			return
		}
	}
}

func (s *sink) close() {
	s.closed.Store(true)
	if s.file != nil {
		_ = s.file.Close()
	}
}
