package relay

import (
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// A Relay carries the stdout and stderr of one command.
type Relay struct {
	// Stdout and Stderr are what the command is to be given.
	Stdout, Stderr *os.File

	opts      Options
	streams   []*stream
	followers []*follower
	sinks     []*sink
	stderr    *sink
	terminal  *os.File // one that the command writes to unseen
}

// Options configure a [Relay].
type Options struct {
	// SeeTerminal asks for a pseudo-terminal in front of a terminal, which is otherwise not watched.
	SeeTerminal bool
	// KeepStderr keeps stderr open for [Relay.Say] after the command has closed its own.
	KeepStderr bool
	// StdoutClosed, if set, is called when the command has closed a stdout that is not also its stderr.
	StdoutClosed func()
	// Activity, if set, returns a number that changes whenever the command may have written.
	// What a file gains while it stays the same is another program's output.
	Activity func() uint64
}

// New prepares to relay to the writers, of which nil ones discard.
func New(stdout, stderr io.Writer, scanner *output.Scanner, opts Options) (_ *Relay, err error) {
	r := &Relay{opts: opts}
	defer func() {
		if err != nil {
			r.Abandon()
		}
	}()
	if r.Stdout, err = r.add(stdout, scanner); err != nil {
		return nil, err
	}
	switch {
	case !Same(stdout, stderr):
		r.Stderr, err = r.add(stderr, scanner)
	case len(r.streams) > 0:
		r.Stderr = r.Stdout // only one pipe for both keeps their order
	default:
		r.Stderr = stderr.(*os.File)
	}
	r.stderr = r.sinks[len(r.sinks)-1]
	return r, err
}

// add returns what the command is to be given in place of w.
func (r *Relay) add(w io.Writer, scanner *output.Scanner) (*os.File, error) {
	to, err := newSink(w)
	if err != nil {
		return nil, err
	}
	r.sinks = append(r.sinks, to)
	return r.connect(w, to, scanner)
}

func (r *Relay) connect(w io.Writer, to *sink, scanner *output.Scanner) (commandEnd *os.File, err error) {
	original, _ := w.(*os.File)
	s := &stream{to: to, done: make(chan struct{})}
	switch to.kind {
	case refusing:
		return original, nil
	case regularFile:
		if to.follower = newFollower(to, scanner, r.opts.Activity); to.follower != nil {
			r.followers = append(r.followers, to.follower)
			return original, nil
		}
	case terminal:
		if r.opts.SeeTerminal {
			s.from, s.commandEnd, s.keyboard = openPseudoTerminal(to.file)
		}
		if s.from == nil {
			r.terminal, to.unseen = original, true
			return original, nil
		}
	}
	if s.from == nil {
		if s.from, s.commandEnd, err = openPipe(); err != nil {
			return nil, err
		}
	}
	s.scan = scanner.Stream()
	r.streams = append(r.streams, s)
	return s.commandEnd, nil
}

// openPipe returns a pipe of which only the reading end is non-blocking.
func openPipe() (from, commandEnd *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("pipe2", err)
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(fds[0]), "output"), os.NewFile(uintptr(fds[1]), "output"), nil
}

// Same reports whether two writers lead to the same place.
func Same(a, b io.Writer) (equal bool) {
	fileA, okA := a.(*os.File)
	fileB, okB := b.(*os.File)
	if okA && okB {
		statA, errA := fileA.Stat()
		statB, errB := fileB.Stat()
		return errA == nil && errB == nil && os.SameFile(statA, statB)
	}
	defer func() { _ = recover() }() // writers need not be comparable
	return a == b
}

// Start begins to copy, once the command has its ends.
func (r *Relay) Start() {
	for _, s := range r.streams {
		_ = s.commandEnd.Close()
		// Cmd.Start has closed the writing end of a pipe that is its own.
		s.to.closesUnderReader = s.to.kind == pipe && isClosed(s.to.original)
		go s.run(func() { r.passOnClose(s.to) })
	}
	for _, f := range r.followers {
		go f.run()
	}
}

// passOnClose lets a reader see that the command has closed its end.
func (r *Relay) passOnClose(to *sink) {
	isStderr := to == r.stderr
	if isStderr && r.opts.KeepStderr {
		return
	}
	if to.closesUnderReader {
		go to.closeWhenRead()
		return
	}
	to.close()
	if !isStderr && r.opts.StdoutClosed != nil {
		r.opts.StdoutClosed()
	}
}

// Abandon releases a relay whose command did not start.
func (r *Relay) Abandon() {
	for _, s := range r.streams {
		_ = errors.Join(s.commandEnd.Close(), s.from.Close())
	}
	r.release()
}

func (r *Relay) release() {
	for _, f := range r.followers {
		f.close()
	}
	for _, to := range r.sinks {
		to.close()
	}
}

// Watched reports whether the scanner sees all output.
func (r *Relay) Watched() bool { return r.terminal == nil }

// CatchUp has the scanner read what the command has written to files by now.
func (r *Relay) CatchUp() {
	for _, f := range r.followers {
		stall.Within(fileTime, f.lookNow)
	}
}

// LastUsed returns the last sign of output that the scanner may not have had: a write to a terminal that
// is not watched (to within some seconds), a file written over, or the end of a wait for a reader.
func (r *Relay) LastUsed() (last time.Time) {
	if r.terminal != nil {
		if info, err := r.terminal.Stat(); err == nil {
			last = info.ModTime()
		}
	}
	for _, to := range r.sinks {
		if used := to.used.get(); used.After(last) {
			last = used
		}
	}
	return last
}

// Stalled returns how long a write has been waiting for its reader.
func (r *Relay) Stalled() (longest time.Duration) {
	for _, to := range r.sinks {
		longest = max(longest, to.stalled())
	}
	return longest
}

// HeldUntil returns when a reader that now holds up the output will have had its time, or the zero time.
// Up to then the silence is not the command's.
func (r *Relay) HeldUntil() time.Time {
	if stalled := r.Stalled(); stalled > slowWrite {
		return time.Now().Add(stall.Patience - stalled)
	}
	return time.Time{}
}

// Say queues text of the watchdog's own for stderr, where it starts on a fresh line.
func (r *Relay) Say(text string) { r.stderr.queue(text) }

// SayBetweenLines writes text to stderr only if that is known to split no line and to wait for nothing.
func (r *Relay) SayBetweenLines(text string) { r.stderr.sayBetweenLines(text) }

// Flush waits until all that was said has been written. See [Relay.Drain] for giveUp.
func (r *Relay) Flush(giveUp func(stalled time.Duration) bool) bool {
	return r.stderr.await(r.stderr.lastMessage, giveUp)
}

// CountLines starts to count the lines that the command writes from now on, and returns a function that gives their number.
func (r *Relay) CountLines() func() int {
	r.CatchUp()
	for _, to := range r.sinks {
		to.lines.startAfter(r.backlog(to))
	}
	return func() (total int) {
		for _, to := range r.sinks {
			total += to.lines.total()
		}
		return total
	}
}

// backlog returns how many bytes are waiting in the pipe that leads to a sink.
func (r *Relay) backlog(to *sink) int {
	if i := slices.IndexFunc(r.streams, func(s *stream) bool { return s.to == to }); i >= 0 {
		return unread(r.streams[i].from)
	}
	return 0
}

// Resize gives the pseudo-terminals the size of the real ones, and reports whether there are any.
func (r *Relay) Resize() (resized bool) {
	for _, s := range r.streams {
		if s.keyboard != nil {
			copySize(s.to.file, s.from)
			resized = true
		}
	}
	return resized
}

// control runs f on a file's descriptor without the change of mode that File.Fd makes.
func control(file *os.File, f func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func isClosed(file *os.File) bool {
	_, err := file.Stat()
	return errors.Is(err, os.ErrClosed)
}

// unread returns how many bytes a pipe or a terminal holds.
func unread(file *os.File) (count int) {
	control(file, func(fd int) {
		n, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		count = int(n)
	})
	return count
}
