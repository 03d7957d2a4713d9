// Package watchdog runs a command under a time limit and, if it hangs, says
// where, why and which thread is to blame. It needs no debugger and no cgo.
//
// On systems other than Linux, [Run] enforces only Timeout and takes no stacks.
package watchdog

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/report"
)

// Config says when a command counts as hung, and what to gather then.
// The zero Config sets no limit.
type Config struct {
	// Timeout limits the whole run.
	Timeout time.Duration
	// Idle limits silence on stdout and stderr.
	Idle time.Duration
	// TestTimeout limits each test of a known harness; docs/harnesses.md lists them.
	TestTimeout time.Duration
	// FailOnDeadlock ends the run at the first poll that proves a deadlock.
	FailOnDeadlock bool
	// Poll is the time between looks at /proc; 0 means 5s.
	Poll time.Duration
	// Heartbeat is the length of silence after which a line on the command's
	// Stderr says what its threads are doing; 0 means never.
	Heartbeat time.Duration

	// Signal is sent to the whole tree after the capture; 0 means SIGTERM.
	Signal syscall.Signal
	// KillAfter is the time from Signal to SIGKILL; 0 means 1s.
	KillAfter time.Duration

	// Capture is the one route by which to take stacks: "shim", "ptrace" or
	// "proc". Empty or "auto" picks for each thread.
	Capture string
	// NoShim leaves LD_PRELOAD alone, at the cost of the stacks of a crash.
	NoShim bool
	// KernelLog stands in for /dev/kmsg, and Sysfs for /sys.
	KernelLog string
	Sysfs     string

	// DebugAgent loads the ROCm debug agent, and asks it for the waves at a limit.
	DebugAgent bool
	// GPUDebugger asks rocgdb or cuda-gdb for the running kernels at a limit.
	GPUDebugger bool
	// GPUDump arms CUDA's own core dump, and reads it at a limit or after a GPU
	// fault. A GPU fault then fails the run; docs/gpu-dump.md has the one exception.
	GPUDump bool
	// RerunTraced runs the command once more, with GPU tracing, after a hang or a GPU fault.
	RerunTraced bool
	// OnHang is a shell command to run at a limit, while the tree still lives.
	// It finds the tree's pids in HANGWATCH_PIDS.
	OnHang string

	// OnReport is given the report of every run that started, before Run
	// returns. It is the way to the stacks of a crash or of a cancelled run.
	OnReport func(*report.Report)
}

func (c Config) internal() watch.Config {
	return watch.Config{
		Timeout: c.Timeout, Idle: c.Idle, TestTimeout: c.TestTimeout, FailOnDeadlock: c.FailOnDeadlock,
		Poll: c.Poll, Heartbeat: c.Heartbeat, Signal: c.Signal, KillAfter: c.KillAfter,
		NoShim: c.NoShim, RerunTraced: c.RerunTraced, OnReport: c.OnReport,
		Evidence: watch.Evidence{
			Capture: c.Capture, KernelLog: c.KernelLog, OnHang: c.OnHang,
			GPU: gpu.Options{Sysfs: c.Sysfs, Dump: c.GPUDump, Debugger: c.GPUDebugger, Agent: c.DebugAgent},
		},
	}
}

// A HangError says that a limit or a deadlock ended the command.
type HangError struct {
	Report *report.Report
}

// Error returns the text report.
func (e *HangError) Error() string { return e.Report.Text() }

// Run is cmd.Run under watch. At a limit it captures the command's whole
// process tree, ends it, and returns a [*HangError]. If ctx ends first it does
// the same, and returns an error that wraps ctx.Err() and holds the text report.
// With GPUDump, a GPU fault in a command that exits with 0 gives an error that is
// the text report. Any other error is what cmd.Run would have returned.
//
// Run changes nothing that the process shares, so tests may call it in parallel.
func Run(ctx context.Context, cmd *exec.Cmd, cfg Config) error {
	rep, err := watch.Run(ctx, cmd, cfg.internal(), nil)
	switch {
	case rep != nil && err == nil && rep.Outcome == report.OutcomeExited && rep.ExitCode != 0:
		return errors.New(rep.Text()) // a GPU fault that the driver hid from the command
	case rep == nil, rep.Outcome == report.OutcomeExited, rep.Outcome == report.OutcomeSignaled:
		return err
	case rep.Outcome == report.OutcomeInterrupted:
		return fmt.Errorf("%w\n%s", ctx.Err(), rep.Text())
	}
	return &HangError{Report: rep}
}

// Inspect watches the process pid and its descendants for half a second, and
// reports on them. They go on running. pid may be this process's own; for the C
// stacks of its running threads, use cshim.Inspect instead.
func Inspect(ctx context.Context, pid int) (*report.Report, error) {
	return watch.Inspect(ctx, pid, watch.InspectOptions{Sample: watch.DefaultSample})
}
