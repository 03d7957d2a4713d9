package relay

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/output"
)

// A Relay carries the stdout and stderr of one command.
type Relay struct {
	// Stdout and Stderr are what the command is to be given.
	Stdout, Stderr *os.File

	streams  []*stream
	stderr   *sink
	terminal *os.File // one that the command writes to directly
}

// New prepares to relay to the writers, of which nil ones discard. A terminal
// is handed to the command as it is, unless seeTerminal asks for a
// pseudo-terminal in between, on which job control and raw mode do not work.
func New(stdout, stderr io.Writer, scanner *output.Scanner, seeTerminal bool) (_ *Relay, err error) {
	r := &Relay{}
	defer func() {
		if err != nil {
			r.Abandon()
		}
	}()
	if r.Stdout, r.stderr, err = r.add(stdout, scanner, seeTerminal); err != nil {
		return nil, err
	}
	// Only one pipe for both keeps their order.
	if r.Stderr = r.Stdout; !Same(stdout, stderr) {
		r.Stderr, r.stderr, err = r.add(stderr, scanner, seeTerminal)
	}
	return r, err
}

func (r *Relay) add(w io.Writer, scanner *output.Scanner, seeTerminal bool) (commandEnd *os.File, to *sink, err error) {
	if to, err = newSink(w); err != nil {
		return nil, nil, err
	}
	s := &stream{to: to, done: make(chan struct{})}
	if to.file != nil && IsTerminal(to.file) {
		if seeTerminal {
			s.from, s.commandEnd, err = openPseudoTerminal(to.file)
		}
		if !seeTerminal || err != nil {
			to.close()
			r.terminal = w.(*os.File)
			return r.terminal, &sink{w: w, turn: to.turn}, nil
		}
	} else if s.from, s.commandEnd, err = openPipe(); err != nil {
		to.close()
		return nil, nil, err
	}
	s.scan = scanner.Stream()
	r.streams = append(r.streams, s)
	return s.commandEnd, to, nil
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
		go s.copy()
	}
}

// Abandon releases a relay whose command did not start.
func (r *Relay) Abandon() {
	for _, s := range r.streams {
		_ = errors.Join(s.commandEnd.Close(), s.from.Close())
		s.to.close()
	}
}

// Watched reports whether all output passes through the relay.
func (r *Relay) Watched() bool { return r.terminal == nil }

// TerminalUsed returns, to within some seconds, when a terminal that is not watched was last written.
func (r *Relay) TerminalUsed() time.Time {
	if r.terminal != nil {
		if info, err := r.terminal.Stat(); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// Stalled returns how long a write has been waiting for its reader.
func (r *Relay) Stalled() (longest time.Duration) {
	for _, s := range r.streams {
		if since := s.writingSince.Load(); since != 0 {
			longest = max(longest, time.Since(time.Unix(0, since)))
		}
	}
	return longest
}

// Say writes text of the watchdog's own to stderr, on a fresh line. It gives up
// when the reader has taken nothing for the length of patience, and returns
// false if none of the text is on its way by then.
func (r *Relay) Say(text string, patience time.Duration) bool { return r.stderr.say(text, patience) }

// Resize gives the pseudo-terminals the size of the real ones.
func (r *Relay) Resize() {
	for _, s := range r.streams {
		if s.to.file != nil {
			copySize(s.to.file, s.from)
		}
	}
}

// Closed returns a channel that is closed once every stream that goes to a
// plain io.Writer has ended. That is what exec.Cmd.Wait waits for.
func (r *Relay) Closed() <-chan struct{} {
	closed := make(chan struct{})
	var awaited []*stream
	for _, s := range r.streams {
		if s.to.plain {
			awaited = append(awaited, s)
		}
	}
	if awaited == nil {
		close(closed)
		return closed
	}
	go func() {
		defer close(closed)
		for _, s := range awaited {
			<-s.done
		}
	}()
	return closed
}

// Drain passes on what the command has written and stops copying. It returns
// false if giveUp, which is asked now and then, says so first.
func (r *Relay) Drain(giveUp func() bool) bool {
	for _, s := range r.streams {
		_ = s.from.SetReadDeadline(time.Unix(0, 1))
	}
	ticks := time.NewTicker(20 * time.Millisecond)
	defer ticks.Stop()
	for _, s := range r.streams {
		for !s.finished() {
			select {
			case <-s.done:
			case <-ticks.C:
				if giveUp() {
					return false
				}
			}
		}
	}
	return true
}

// AwaitReaders gives the readers of pipes some time to take the last bytes and
// meet the end, after [Relay.Drain]. Cmd.Wait closes a StdoutPipe under them.
func (r *Relay) AwaitReaders(patience time.Duration) {
	deadline := time.Now().Add(patience)
	for _, s := range r.streams {
		if !s.finished() {
			continue
		}
		for s.to.unread() && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
		// A heartbeat may still be on its way into the caller's writer.
		if s.to.takeTurn(time.Until(deadline)) {
			s.to.yield()
		}
		if !s.open {
			s.to.close()
		}
	}
}

// Err returns the first error of a write, once [Relay.Drain] has returned true.
func (r *Relay) Err() error {
	for _, s := range r.streams {
		if s.err != nil {
			return s.err
		}
	}
	return nil
}

// Close ends the relay after [Relay.Drain]. A stream that a daemon still holds
// goes to a process started from copier, which copies its stdin to its stdout
// and outlives the watchdog.
func (r *Relay) Close(copier []string) {
	for _, s := range r.streams {
		if s.finished() && s.open && !s.to.plain && copier != nil && s.handOver(copier) != nil {
			go s.copyForever()
			continue
		}
		_ = s.from.Close()
		s.to.close()
	}
}

func (s *stream) handOver(copier []string) error {
	cmd := exec.Command(copier[0], copier[1:]...)
	cmd.Stdin, cmd.Dir, cmd.SysProcAttr = s.from, "/", &unix.SysProcAttr{Setsid: true}
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	if s.to.file != nil {
		cmd.Stdout = s.to.file
	}
	control(s.from, func(fd int) { _ = unix.SetNonblock(fd, false) })
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}

// control runs f on a file's descriptor without the change of mode that File.Fd makes.
func control(file *os.File, f func(fd int)) {
	if conn, err := file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { f(int(fd)) })
	}
}
