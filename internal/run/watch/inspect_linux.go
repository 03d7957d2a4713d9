package watch

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/run/hook"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// Inspect reports on a running tree, which goes on running.
func Inspect(ctx context.Context, pid int, opts InspectOptions) (rep *report.Report, err error) {
	// The caller may be a test itself, or the only timer that a test has.
	defer func() {
		if cause := recover(); cause != nil {
			rep, err = nil, fmt.Errorf("a bug in hangwatch: %v", cause)
		}
	}()
	return inspect(ctx, pid, opts)
}

func inspect(ctx context.Context, pid int, opts InspectOptions) (*report.Report, error) {
	if err := opts.check(); err != nil {
		return nil, err
	}
	pid, err := readable(pid)
	if err != nil {
		return nil, err
	}
	o := newObserver(opts.Evidence)
	defer o.close()
	o.readKernelLogAhead()
	o.tree.Root, o.tree.Marker = pid, opts.Marker
	o.keep = func(p *procpoll.Process) bool {
		if p.PID == pid || p.PID == os.Getpid() {
			return p.PID == pid
		}
		return opts.Keep == nil || opts.Keep(p.PID, p.Started)
	}
	how := capture.Options{Mode: capture.Gentle, OwnShim: opts.OwnShim, CallerWaits: true}
	if opts.Final {
		how.Mode = capture.Final
	}
	if opts.SpareRoot {
		how.Spared = pid
	}
	if opts.Final || opts.OwnShim {
		o.shim, _ = shim.Listen(shim.NewID())
	}
	if opts.Sample > 0 {
		for _, before := range append(lookoutTimes(2*opts.Sample), 0) {
			select {
			case <-ctx.Done():
			case <-time.After(time.Until(o.start.Add(opts.Sample - before))):
				if before != 0 {
					o.lookOut()
				}
			}
		}
	}
	if opts.Gate != nil {
		select {
		case <-ctx.Done():
		case <-opts.Gate:
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	rep := o.newReport(nil, report.OutcomeSnapshot)
	rep.Test = opts.Test
	result := o.capture(ctx, rep, how, opts.Sample > 0)
	result.Release()
	go prepareJSON()
	if len(rep.Processes) == 0 || rep.Processes[0].PID != pid {
		return nil, fmt.Errorf("process %d exited before its snapshot", pid)
	}
	rep.Command = rep.Processes[0].Argv
	if opts.Goroutine != 0 {
		focus(rep, opts.Goroutine)
	}
	environ, _ := stall.Within(shortWindow, func() []string { return procfile.Environ(pid) })
	job := gpu.Job{Environ: environ, Open: result.Devices}
	o.conclude(ctx, rep, job)
	if opts.Limit != nil { // only now, as the kernel log is still that of a tree which ran before we looked
		rep.Outcome, rep.Limit, rep.ExitCode = report.OutcomeTimeout, opts.Limit, opts.ExitCode
	}
	if opts.GPU.Disturbs() {
		o.gpus.Ask(ctx, job, rep)
		survive(rep, "diagnosis", func() { diagnose.Report(rep) })
	}
	if opts.OnHang != "" {
		hook.Run(ctx, rep, opts.OnHang, "", os.Environ())
	}
	hideSecrets(rep, environ, nil)
	return rep, nil
}

// prepareJSON has encoding/json learn the report's types, which takes a tenth of a small snapshot's time.
func prepareJSON() {
	_ = (&report.Report{Processes: []report.Process{{Threads: make([]report.Thread, 1)}}}).WriteJSON(io.Discard)
}

// readable returns the process that id is, or is a thread of, if its memory may be read.
func readable(id int) (pid int, err error) {
	if procfile.Foreign() {
		return 0, fmt.Errorf("%s: %s", foreignProc.Reason, foreignProc.Remedy)
	}
	status := procfile.ReadStatus(procfile.Dir(id))
	if id <= 0 || status.TGID == 0 {
		return 0, fmt.Errorf("there is no process %d here: check the pid, and that hangwatch runs in the same container", id)
	}
	if status.State == 'Z' {
		tid, found := procfile.OtherThread(status.TGID)
		if !found {
			return 0, fmt.Errorf("process %d has exited, and waits to be reaped: attach to its parent", id)
		}
		id = tid
	}
	fd, err := unix.Open(procfile.Dir(id)+"/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if os.IsPermission(err) {
		return 0, fmt.Errorf("process %d may not be read (%w): %s", status.TGID, err, capture.DeniedRemedy())
	}
	if err == nil {
		_ = unix.Close(fd)
	}
	return status.TGID, nil
}
