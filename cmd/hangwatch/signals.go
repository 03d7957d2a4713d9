//go:build linux

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/cmd/hangwatch/internal/signals"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/inherited"
	"github.com/hangwatch/hangwatch/internal/system/threads"
)

// A subscription delivers the signals that cancel the job or are passed on, once ready is closed.
type subscription struct {
	signals <-chan os.Signal
	ready   <-chan struct{}
}

// wait returns the signals when they are being delivered.
func (s subscription) wait() <-chan os.Signal {
	<-s.ready
	return s.signals
}

// subscribe returns at once, so that a run can be prepared meanwhile.
func subscribe() subscription {
	received, subscribed := signals.Subscribe()
	distinct, ready := make(chan os.Signal, cap(received)), make(chan struct{})
	go func() {
		inherited.KeepIgnoringPipe()
		threads.Reserve(true) // the run would do so itself, but later
		<-subscribed
		close(ready)
		dropEchoes(received, distinct)
	}()
	return subscription{distinct, ready}
}

// dropEchoes takes cancels that come together for one, as GNU timeout signals both its child and its group.
// Only a later one cuts a grace short.
func dropEchoes(received <-chan os.Signal, signals chan<- os.Signal) {
	const echoTime = 250 * time.Millisecond
	var cancelled time.Time
	for s := range received {
		if watch.Cancels(s) {
			if time.Since(cancelled) < echoTime {
				continue
			}
			cancelled = time.Now()
		}
		// One SIGCHLD stands for any number, and a flood of them must not keep out a cancel.
		if s != unix.SIGCHLD || len(signals) < cap(signals)/2 {
			signals <- s
		}
	}
}

// surviveClosedStdout turns the SIGPIPE with which Go would end us into a write error.
func surviveClosedStdout() {
	if !signal.Ignored(unix.SIGPIPE) {
		signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	}
}

// dieOfInterrupt ends hangwatch as Ctrl-C would have, so that a shell loop around it ends too.
func dieOfInterrupt() {
	if os.Getpid() == 1 { // a container's init cannot, and Go would exit with status 2
		return
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(os.Getpid(), unix.SIGINT)
	time.Sleep(100 * time.Millisecond)
}

// runDetached leaves the watching to a second hangwatch in a session of its
// own. When one rank fails, a launcher may end the others with SIGKILL; that
// now reaches only this process, and its death cancels the job with a report.
func runDetached(argv []string, signals <-chan os.Signal) (int, error) {
	runtime.LockOSThread() // for Pdeathsig
	watcher := &exec.Cmd{Path: "/proc/self/exe", Args: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	watcher.SysProcAttr = &unix.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGTERM}
	if err := watcher.Start(); err != nil {
		return 0, err
	}
	inherited.Release([]int{unix.Stdout}, nil)
	go func() {
		for s := range signals {
			if s != unix.SIGCHLD {
				_ = watcher.Process.Signal(s)
			}
		}
	}()
	_ = watcher.Wait()
	if status, ok := watcher.ProcessState.Sys().(interface{ Signal() unix.Signal }); ok && status.Signal() > 0 {
		return 128 + int(status.Signal()), nil
	}
	return watcher.ProcessState.ExitCode(), nil
}
