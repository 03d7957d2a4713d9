// Package watch is the only sequencer: it starts a command, watches it,
// captures and diagnoses it at a limit, and ends it. Package watchdog is its
// public face; the hangwatch command also lends it process-wide powers.
package watch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/report"
)

// The defaults of a [Config].
const (
	DefaultPoll      = 5 * time.Second
	DefaultKillAfter = time.Second
)

// ExitLimit is the status of a run that a limit or a deadlock ended.
const ExitLimit = 124

// Config says when a command counts as hung, how it is ended, and what to gather.
// Unlike watchdog.Config it is no public API, so a new flag needs a field only here.
type Config struct {
	// Timeout limits the whole run, Idle silence, and TestTimeout each test; 0 means no limit.
	Timeout, Idle, TestTimeout time.Duration
	// Progress picks the lines that count as output for Idle, and as progress; nil means all.
	Progress *regexp.Regexp
	// FailOnDeadlock ends the run at the first poll that proves a deadlock.
	FailOnDeadlock bool
	// Poll is the time between looks at /proc; 0 means DefaultPoll.
	Poll time.Duration
	// Heartbeat is the silence after which a line says what the threads do; 0 means never.
	Heartbeat time.Duration
	// Signal is sent to the tree after the capture; 0 means SIGTERM.
	Signal syscall.Signal
	// KillAfter is the time from Signal to SIGKILL; 0 means DefaultKillAfter.
	KillAfter time.Duration
	// NoShim leaves LD_PRELOAD alone.
	NoShim bool
	// RerunTraced runs the command once more, with GPU tracing, after a hang or a GPU fault.
	RerunTraced bool
	// OnReport, if set, is given the report of every run that started.
	OnReport func(*report.Report)

	Evidence
}

// Evidence says what to gather, in a run and in an inspection alike. The zero value gathers all that costs nothing.
type Evidence struct {
	// Capture is the one route by which to take stacks; empty or "auto" picks for each thread.
	Capture string
	// KernelLog stands in for /dev/kmsg, if set.
	KernelLog string
	GPU       gpu.Options
	// OnHang, if set, is a shell command to run while the tree still lives.
	OnHang string
	// Mine lists folders whose code is the user's, whatever the rules say.
	Mine []string
	// Locals adds the variables of the user's Python frames.
	Locals bool
}

func (e *Evidence) check() error {
	switch e.Capture {
	case "auto":
		e.Capture = ""
	case "", "shim", "ptrace", "proc":
	default:
		return fmt.Errorf("unknown capture route %q: use auto, shim, ptrace or proc", e.Capture)
	}
	return nil
}

func (e *Evidence) hasSlowSteps() bool { return e.GPU.Disturbs() || e.OnHang != "" }

// Check fills in the defaults, and says what is wrong with c.
func (c *Config) Check() error {
	for _, d := range []time.Duration{c.Timeout, c.Idle, c.TestTimeout, c.Poll, c.Heartbeat, c.KillAfter} {
		if d < 0 {
			return fmt.Errorf("the duration %v is negative", d)
		}
	}
	if err := c.check(); err != nil {
		return err
	}
	if c.Capture == "shim" && c.NoShim {
		return errors.New("the shim route needs the shim, which is turned off")
	}
	c.Poll = cmp.Or(c.Poll, DefaultPoll)
	c.KillAfter = cmp.Or(c.KillAfter, DefaultKillAfter)
	c.Signal = cmp.Or(c.Signal, syscall.SIGTERM)
	return nil
}

// A Host is a program whose only job is the run, and which so may change the
// whole process. With one, the watchdog adopts orphans and handles signals.
type Host struct {
	// Signals delivers those that are to cancel the job or to be passed on.
	Signals <-chan os.Signal
	// Subscribed, if set, is closed once Signals gets them all. The command does not start sooner.
	Subscribed <-chan struct{}
	// Started, if set, is given the command's pid.
	Started func(pid int)
	// CloseStdout, if set, is called when the command has closed its stdout and runs on.
	CloseStdout func()
	// Heartbeat stands in for a Config's of 0. Unlike that one, it is no reason to put a pseudo-terminal in front of a terminal.
	Heartbeat time.Duration
	// Publish, if set, is given the report at each stage.
	Publish func(r *report.Report, stage publish.Stage, log publish.Log)
	// KeepsReports says that even the report of a success will be read.
	KeepsReports bool
	// Copier is a command that copies its stdin to its stdout.
	Copier []string
}

// InspectOptions configure [Inspect].
type InspectOptions struct {
	// Sample is how long to observe before the snapshot.
	Sample time.Duration
	// Final says that the tree is about to be ended, so it may be signalled.
	Final bool
	// SpareRoot says that the root goes on all the same.
	SpareRoot bool
	// Gate, if set, holds back the snapshot until it is closed. Up to then nothing is disturbed.
	Gate <-chan struct{}
	// Marker is that of procpoll.Tree, by which orphans are found.
	Marker string
	// OwnShim says that the cgo helper holds SIGALRM in this process.
	OwnShim bool
	// Keep, if set, picks the processes to capture besides the root.
	Keep func(pid int, started time.Duration) bool
	// Test names the running test, if the caller knows it.
	Test string
	// Goroutine is the root's goroutine that runs it.
	Goroutine int
	// Limit, if set, makes the report that of a time-out, which ends in ExitCode.
	Limit    *report.Limit
	ExitCode int

	Evidence
}

// DefaultSample is the usual [InspectOptions.Sample].
const DefaultSample = 500 * time.Millisecond
