package relay

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// A kind is what a sink leads to.
type kind int

const (
	other       kind = iota // nothing, or a device
	plainWriter             // a writer of the caller's that is no file
	pipe
	socket
	regularFile
	terminal
	refusing // a file on which every write fails, which the command must see for itself
)

// A sink is where one or both of the command's outputs go.
type sink struct {
	kind kind
	w    io.Writer
	// file is our own duplicate of a destination that is a file. With it the
	// caller may close its own, and a broken stdout does not kill this process.
	file *os.File
	// original is that destination. closesUnderReader says that it is a StdoutPipe, whose other end Cmd.Wait closes.
	original          *os.File
	closesUnderReader bool
	// follower is set if the command writes to the file itself, and unseen if it does so to a terminal.
	follower *follower
	unseen   bool

	turn    chan struct{} // a lock that can be waited for with a deadline
	midLine bool          // guarded by turn
	// lastMessage is closed when all that was queued has been written.
	lastMessage chan struct{}

	writingSince, used moment
	lines              lineCounter
	closed             atomic.Bool
}

func newSink(w io.Writer) (*sink, error) {
	s := &sink{w: w, turn: make(chan struct{}, 1), lastMessage: make(chan struct{})}
	close(s.lastMessage)
	switch w := w.(type) {
	case nil:
		s.w = io.Discard
	case *os.File:
		duplicate, err := -1, os.ErrClosed
		control(w, func(fd int) { duplicate, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3) })
		if err != nil {
			return nil, &os.PathError{Op: "dup", Path: w.Name(), Err: err}
		}
		s.kind, s.file = kindOf(duplicate), os.NewFile(uintptr(duplicate), w.Name())
		s.w, s.original = blocking{s.file}, w
	default:
		s.kind = plainWriter
	}
	return s, nil
}

func kindOf(fd int) kind {
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err == nil && flags&unix.O_ACCMODE == unix.O_RDONLY {
		return refusing
	}
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat)
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFIFO:
		return pipe
	case unix.S_IFSOCK:
		return socket
	case unix.S_IFREG:
		return regularFile
	case unix.S_IFCHR:
		if devFull := unix.Mkdev(1, 7); uint64(stat.Rdev) == devFull { //nolint:unconvert // narrower on mips
			return refusing
		}
		if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			return terminal
		}
	}
	return other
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

// write passes on output of the command's, which came at now.
func (s *sink) write(p []byte, now time.Time) error {
	s.turn <- struct{}{}
	defer s.yield()
	if s.closed.Load() {
		return os.ErrClosed
	}
	s.midLine = p[len(p)-1] != '\n'
	s.writingSince.set(now)
	_, err := s.w.Write(p)
	if time.Since(now) > slowWrite {
		s.used.set(time.Now())
	}
	s.writingSince.clear()
	return err
}

func (s *sink) stalled() time.Duration {
	if since := s.writingSince.get(); !since.IsZero() {
		return time.Since(since)
	}
	return 0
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

// queue has text written after all that was queued before. Only one goroutine may call it.
func (s *sink) queue(text string) {
	if text == "" {
		return
	}
	previous, done := s.lastMessage, make(chan struct{})
	s.lastMessage = done
	go func() {
		defer close(done)
		<-previous
		s.turn <- struct{}{}
		defer s.yield()
		s.writingSince.set(time.Now())
		defer s.writingSince.clear()
		if s.endsMidLine() {
			text = "\n" + text
		}
		s.say(text)
	}()
}

func (s *sink) sayBetweenLines(text string) {
	if s.unseen || !s.takeTurn(slowWrite) {
		return
	}
	go func() {
		defer s.yield()
		s.writingSince.set(time.Now())
		defer s.writingSince.clear()
		if !s.endsMidLine() {
			s.say(text)
		}
	}()
}

// endsMidLine and say need the turn.
func (s *sink) endsMidLine() bool {
	if s.follower != nil {
		return s.follower.endsMidLine()
	}
	return s.midLine
}

func (s *sink) say(text string) {
	s.midLine = false
	switch {
	case s.closed.Load():
	case s.follower != nil:
		s.follower.writeOwn([]byte(text))
	default:
		_, _ = io.WriteString(stall.InPieces(s.w, func() { s.writingSince.set(time.Now()) }), text)
	}
}

// await returns true once done is closed, and false if giveUp says so first.
func (s *sink) await(done <-chan struct{}, giveUp func(stalled time.Duration) bool) bool {
	for {
		select {
		case <-done:
			return true
		case <-time.After(20 * time.Millisecond):
			if giveUp(s.stalled()) {
				return false
			}
		}
	}
}

func (s *sink) holdsBytes() bool { return unread(s.file) > 0 }

// closeWhenRead keeps our end for as long as bytes lie unread, since only through it can they be seen.
func (s *sink) closeWhenRead() {
	for s.holdsBytes() {
		time.Sleep(5 * time.Millisecond)
	}
	s.close()
}

func (s *sink) close() {
	if !s.closed.Swap(true) && s.file != nil {
		_ = s.file.Close()
	}
}

// A moment is a time that several goroutines use. It starts as the zero time.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) set(t time.Time) { m.at.Store(&t) }
func (m *moment) clear()          { m.at.Store(nil) }

func (m *moment) get() time.Time {
	if t := m.at.Load(); t != nil {
		return *t
	}
	return time.Time{}
}

// A lineCounter costs nothing until it is started.
type lineCounter struct {
	mu          sync.Mutex
	started     bool
	skip, lines int
}

func (c *lineCounter) startAfter(skip int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.started, c.skip = true, skip
}

func (c *lineCounter) add(p []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		skipped := min(c.skip, len(p))
		c.skip -= skipped
		c.lines += bytes.Count(p[skipped:], []byte{'\n'})
	}
}

func (c *lineCounter) total() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lines
}
