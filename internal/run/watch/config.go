// Package watch is the only sequencer: it starts a command, watches it,
// captures and diagnoses it at a limit, and ends it. Package watchdog is its
// public face; the hangwatch command also lends it process-wide powers.
package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// The defaults of a [Config].
const (
	DefaultPoll      = 5 * time.Second
	DefaultKillAfter = time.Second
)

// ExitLimit is the status of a run that a limit or a deadlock ended.
const ExitLimit = 124

// Config has the fields of watchdog.Config, where they are documented.
type Config struct {
	Timeout        time.Duration
	Idle           time.Duration
	TestTimeout    time.Duration
	FailOnDeadlock bool
	Poll           time.Duration
	Heartbeat      time.Duration
	Signal         syscall.Signal
	KillAfter      time.Duration
	Capture        string
	NoShim         bool
	KernelLog      string
	Sysfs          string
	DebugAgent     bool
	GPUDebugger    bool
	RerunTraced    bool
	OnHang         string
	OnReport       func(*report.Report)
}

// Check fills in the defaults, and says what is wrong with c.
func (c *Config) Check() error {
	for _, d := range []time.Duration{c.Timeout, c.Idle, c.TestTimeout, c.Poll, c.Heartbeat, c.KillAfter} {
		if d < 0 {
			return fmt.Errorf("the duration %v is negative", d)
		}
	}
	switch c.Capture {
	case "auto":
		c.Capture = ""
	case "", "ptrace", "proc":
	case "shim":
		if c.NoShim {
			return errors.New("the shim route needs the shim, which is turned off")
		}
	default:
		return fmt.Errorf("unknown capture route %q: use auto, shim, ptrace or proc", c.Capture)
	}
	if c.Poll == 0 {
		c.Poll = DefaultPoll
	}
	if c.KillAfter == 0 {
		c.KillAfter = DefaultKillAfter
	}
	if c.Signal == 0 {
		c.Signal = syscall.SIGTERM
	}
	return nil
}

// A Host is a program whose only job is the run, and which so may change the
// whole process. With one, the watchdog adopts orphans and handles signals.
type Host struct {
	// Signals delivers those that are to cancel the job or to be passed on.
	Signals <-chan os.Signal
	// Publish is given the report at each stage, and returns what to print on stderr.
	Publish func(r *report.Report, stage Stage) string
	// KeepsReports says that even the report of a success will be read.
	KeepsReports bool
	// Copier is a command that copies its stdin to its stdout.
	Copier []string
}

// A Stage says how complete a report is.
type Stage int

// The stages. Only Final is always reached.
const (
	// Draft has the host's evidence; slow, opt-in steps come next.
	Draft Stage = iota
	// Ready has all the evidence, and the tree is still to be ended.
	Ready
	// Final adds the survivors and the traced rerun.
	Final
)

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

	Capture, KernelLog, Sysfs string
	GPUDebugger               bool
	OnHang                    string
}

type optionsKey struct{}

// WithOptions carries options through cshim.Inspect, whose public signature has none.
func WithOptions(ctx context.Context, opts InspectOptions) context.Context {
	return context.WithValue(ctx, optionsKey{}, opts)
}

// OptionsOf returns what [WithOptions] was given, or else the usual options.
func OptionsOf(ctx context.Context) InspectOptions {
	if opts, ok := ctx.Value(optionsKey{}).(InspectOptions); ok {
		return opts
	}
	return InspectOptions{Sample: DefaultSample}
}

// DefaultSample is the usual [InspectOptions.Sample].
const DefaultSample = 500 * time.Millisecond
