//go:build linux

package main

import (
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// notify subscribes to the signals that cancel the job or are passed on.
func notify() <-chan os.Signal {
	wanted := []os.Signal{unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGQUIT, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT, unix.SIGCHLD}
	for _, s := range []os.Signal{unix.SIGINT, unix.SIGHUP} {
		if !signal.Ignored(s) { // else the command is to inherit that
			wanted = append(wanted, s)
		}
	}
	signals := make(chan os.Signal, 256)
	signal.Notify(signals, wanted...)
	return signals
}

// surviveClosedStdout turns the SIGPIPE with which Go would end us into a write error.
func surviveClosedStdout() { signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) }

// dieOfInterrupt ends hangwatch as Ctrl-C would have, so that a shell loop around it ends too.
func dieOfInterrupt() {
	if os.Getpid() == 1 { // a container's init cannot, and Go would exit with status 2
		return
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(os.Getpid(), unix.SIGINT)
	time.Sleep(100 * time.Millisecond)
}

func ownsTerminal() bool {
	self, _ := procfile.ReadStat(os.Getpid())
	return self.TTY != 0 && self.Foreground == unix.Getpgrp()
}

// runBehindFront leaves the watching to a second hangwatch in a session of its
// own. When one rank fails, a launcher may end the others with SIGKILL; that
// now reaches only this process, and its death cancels the job with a report.
func runBehindFront(argv []string, signals <-chan os.Signal) (int, error) {
	runtime.LockOSThread() // for Pdeathsig
	keeper := &exec.Cmd{Path: "/proc/self/exe", Args: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	keeper.SysProcAttr = &unix.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGTERM}
	if err := keeper.Start(); err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			if s != unix.SIGCHLD {
				_ = keeper.Process.Signal(s)
			}
		}
	}()
	_ = keeper.Wait()
	if status, ok := keeper.ProcessState.Sys().(interface{ Signal() unix.Signal }); ok && status.Signal() > 0 {
		return 128 + int(status.Signal()), nil
	}
	return keeper.ProcessState.ExitCode(), nil
}
