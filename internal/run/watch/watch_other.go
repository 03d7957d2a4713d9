//go:build !linux

package watch

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// Run runs cmd under its Timeout. Only Linux has the rest.
func Run(ctx context.Context, cmd *exec.Cmd, cfg Config, _ *Host) (*report.Report, error) {
	if err := errors.Join(cfg.Check(), ctx.Err()); err != nil {
		return nil, err
	}
	rep := &report.Report{Schema: report.Schema, Command: cmd.Args, Started: time.Now(), Outcome: report.OutcomeExited}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	var limit <-chan time.Time
	if cfg.Timeout > 0 {
		limit = time.After(cfg.Timeout)
	}
	var err error
	select {
	case err = <-done:
		rep.ExitCode = cmd.ProcessState.ExitCode()
	case <-limit:
		rep.Outcome, rep.ExitCode = report.OutcomeTimeout, ExitLimit
		rep.Limit = &report.Limit{Flag: "--timeout", Seconds: report.SecondsOf(cfg.Timeout)}
	case <-ctx.Done():
		rep.Outcome, rep.ExitCode = report.OutcomeInterrupted, 128+int(cfg.Signal)
	}
	rep.PID, rep.Elapsed = cmd.Process.Pid, report.SecondsOf(time.Since(rep.Started))
	if rep.Outcome != report.OutcomeExited {
		_ = cmd.Process.Kill()
		select {
		case <-done:
		case <-time.After(cfg.KillAfter): // a grandchild holds its output
		}
		rep.Verdict = &report.Verdict{Kind: report.Unknown, Certainty: report.Likely, Blame: report.BlameUnknown, Summary: "it was still running"}
		rep.Gaps = []report.Gap{{Source: "stacks", Reason: "there are none on " + runtime.GOOS, Remedy: "run it on Linux"}}
	}
	if cfg.OnReport != nil {
		cfg.OnReport(rep)
	}
	return rep, err
}

// Inspect needs Linux.
func Inspect(context.Context, int, InspectOptions) (*report.Report, error) {
	return nil, fmt.Errorf("inspecting a process on %s: %w", runtime.GOOS, errors.ErrUnsupported)
}
