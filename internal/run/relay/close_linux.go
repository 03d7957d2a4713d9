package relay

import (
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/inherited"
)

// Closed returns a channel that is closed once every stream that goes to a
// plain io.Writer has ended. That is what exec.Cmd.Wait waits for.
func (r *Relay) Closed() <-chan struct{} {
	closed := make(chan struct{})
	awaited := slices.DeleteFunc(slices.Clone(r.streams), func(s *stream) bool { return s.to.kind != plainWriter })
	if len(awaited) == 0 {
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

// Drain passes on what the command has written and stops copying. Now and then it tells
// giveUp for how long a reader has taken nothing. It returns false if that gave up on any.
func (r *Relay) Drain(giveUp func(stalled time.Duration) bool) (drained bool) {
	for _, s := range r.streams {
		s.interrupt()
	}
	r.CatchUp()
	drained = true
	for _, s := range r.streams {
		drained = s.to.await(s.done, giveUp) && drained
	}
	return drained
}

// AwaitReaders gives the readers of pipes some time to take the last bytes and
// meet the end, after [Relay.Drain]. Cmd.Wait closes a StdoutPipe under them.
func (r *Relay) AwaitReaders(patience time.Duration) {
	deadline := time.Now().Add(patience)
	for _, s := range r.streams {
		if !s.finished() {
			continue
		}
		for s.to.closesUnderReader && s.to.holdsBytes() && time.Now().Before(deadline) {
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
		servesDaemon := copier != nil && s.finished() && s.open && s.to.kind != plainWriter
		if servesDaemon && s.handOver(copier) != nil {
			r.sinks = slices.DeleteFunc(r.sinks, func(to *sink) bool { return to == s.to })
			go s.copyForever()
			continue
		}
		_ = s.from.Close()
	}
	r.release()
}

func (s *stream) handOver(copier []string) error {
	cmd := exec.Command(copier[0], copier[1:]...)
	cmd.Stdin, cmd.Dir, cmd.SysProcAttr = s.from, "/", &unix.SysProcAttr{Setsid: true}
	cmd.Env = []string{"PATH=/usr/bin:/bin"}
	if s.to.file != nil {
		cmd.Stdout = s.to.file
	}
	// A nil entry closes that descriptor, so the copier holds none of our caller's locks and pipes.
	if fds := inherited.Descriptors(); len(fds) > 0 {
		cmd.ExtraFiles = make([]*os.File, slices.Max(fds)-unix.Stderr)
	}
	control(s.from, func(fd int) { _ = unix.SetNonblock(fd, false) })
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }()
	return nil
}
