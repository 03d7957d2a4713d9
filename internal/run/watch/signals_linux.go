package watch

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/run/group"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// Cancels reports whether a signal to hangwatch cancels the job, as opposed to being passed on.
func Cancels(signal os.Signal) bool {
	return signal == unix.SIGTERM || signal == unix.SIGINT || signal == unix.SIGHUP
}

// chooseGroup picks the command's process group, and returns its environment. Call started after the attempt to start it.
//
// In another group than ours, the command outlasts a signal to ours until its stacks
// are taken. With a terminal it stays in ours, where job control and reading work.
func (r *run) chooseGroup(attr *unix.SysProcAttr, environ []string) (_ []string, started func()) {
	if mayUseTerminal() {
		r.witness, _ = group.NewWitness()
		return shim.ShareTerminal(environ, unix.Getpgrp()), func() {}
	}
	id, joined, err := group.New()
	if err != nil { // then the command is unlikely to start either
		return environ, func() {}
	}
	r.group, attr.Setpgid, attr.Pgid = id, true, id
	return environ, joined
}

// mayUseTerminal is true for a job in a terminal's foreground, and for one that a shell may bring there.
func mayUseTerminal() bool {
	foreground, hasTerminal := relay.Foreground()
	if !hasTerminal {
		return false
	}
	return foreground == unix.Getpgrp() || slices.ContainsFunc([]*os.File{os.Stdin, os.Stdout, os.Stderr}, relay.IsTerminal)
}

// commandGroup returns the command's group as kill takes it, or its pid if the group is not all its own.
// The command is reaped last, so up to then neither number can be anyone else's.
func (r *run) commandGroup() int {
	pid := r.child.pid()
	id, err := unix.Getpgid(pid)
	isOwn := id == r.group || id == pid
	if err == nil && isOwn {
		return -id
	}
	return pid
}

func sharesOurGroup(pid int) bool {
	id, err := unix.Getpgid(pid)
	return err == nil && id == unix.Getpgrp()
}

// hasCancelSignal reports whether a process got the signal that cancelled the job when we did, as with Ctrl-C.
// A second one would abort its clean-up. The shim puts off a SIGINT that would kill, and awaits ours.
func (r *run) hasCancelSignal(pid int) bool {
	putOff := r.cancelled == unix.SIGINT && r.shim.HeldInterrupt(pid)
	return r.groupCancelled && sharesOurGroup(pid) && !putOff
}

func (r *run) signals() <-chan os.Signal {
	if r.host == nil {
		return nil
	}
	return r.host.Signals
}

// handle acts on a signal to the watchdog, and reports whether it cancels the job.
func (r *run) handle(received os.Signal) (cancels bool) {
	signal, _ := received.(unix.Signal)
	if signal == unix.SIGCHLD {
		r.child.reapOrphans()
		r.stopWithChild()
		return false
	}
	toGroup := r.witness.Saw(signal)
	if !Cancels(signal) {
		r.passOn(signal, toGroup && sharesOurGroup(r.child.pid()))
		return false
	}
	if r.cancelled == 0 {
		r.cancelled, r.groupCancelled = signal, toGroup
	}
	if r.finishing {
		r.hurry()
	}
	return true
}

// passOn sends a signal to the command, unless that has it already.
func (r *run) passOn(signal unix.Signal, delivered bool) {
	target := r.child.pid()
	switch signal {
	case unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT:
		target = r.commandGroup()
		// The terminal's own SIGWINCH came before the pseudo-terminal had the new size.
		if resized := r.relay.Resize(); resized && signal == unix.SIGWINCH {
			delivered = false
		}
	}
	if !delivered {
		_ = unix.Kill(target, signal)
	}
	switch signal {
	case unix.SIGTSTP:
		r.suspended = time.Now()
		r.stopWithChild()
	case unix.SIGCONT:
		r.suspended = time.Time{}
	}
}

// stopWithChild lets the shell see the job stop, if the command has on SIGTSTP.
// A later stop has another cause, and must not put the limits out of action.
func (r *run) stopWithChild() {
	const soon = 5 * time.Second
	if time.Since(r.suspended) > soon {
		return
	}
	if stat, _ := procfile.ReadStat(r.child.pid()); stat.State == 'T' {
		r.suspended = time.Time{}
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	}
}

// cancelledToo reports whether a signal that has killed the command was meant for the whole job.
func (r *run) cancelledToo() bool {
	if r.host == nil || !Cancels(r.child.status.signal) {
		return false
	}
	return r.cancelled != 0 || !r.pause(shortWindow/2)
}

// pause waits for d while it handles signals. It returns false at once if one cancels the job.
func (r *run) pause(d time.Duration) bool {
	for over := time.After(d); ; {
		select {
		case <-over:
			return true
		case signal := <-r.signals():
			if r.handle(signal) {
				return false
			}
		}
	}
}

// hurry cuts short every grace from now on.
func (r *run) hurry() {
	if r.hurriedAt.IsZero() {
		r.hurriedAt = time.Now()
	}
}

// hurried handles the signals that wait, and reports whether the job was cancelled after its end had begun.
func (r *run) hurried() bool {
	for len(r.signals()) > 0 {
		r.handle(<-r.signals())
	}
	select {
	case <-r.lateCancel:
		r.hurry()
	default:
	}
	return !r.hurriedAt.IsZero()
}
