package watch

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/procfile"
	"github.com/hangwatch/hangwatch/internal/shim"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// Inspect reports on a running tree, which goes on running.
func Inspect(ctx context.Context, pid int, opts InspectOptions) (*report.Report, error) {
	cfg := Config{Capture: opts.Capture}
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	pid, err := readable(pid)
	if err != nil {
		return nil, err
	}
	o := newObserver(opts.KernelLog, opts.Sysfs, cfg.Capture)
	defer o.close()
	o.tree.Root, o.tree.Marker = pid, opts.Marker
	o.keep = func(p *procpoll.Process) bool {
		return p.PID == pid || p.PID != os.Getpid() && (opts.Keep == nil || opts.Keep(p.PID, p.Started))
	}
	how := capture.Options{Mode: capture.Gentle, OwnShim: opts.OwnShim}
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
	if len(rep.Processes) == 0 || rep.Processes[0].PID != pid {
		return nil, fmt.Errorf("process %d exited before its snapshot", pid)
	}
	rep.Command = rep.Processes[0].Argv
	for i, t := range rep.Processes[0].Threads {
		rep.Processes[0].Threads[i].RunsTest = t.Goroutine != 0 && t.Goroutine == opts.Goroutine
	}
	environ, _ := within(shortWindow, func() []string {
		text, _ := procfile.Read(procfile.Dir(pid) + "/environ")
		return procfile.Strings(text)
	})
	o.conclude(ctx, rep, environ, result.Devices)
	if opts.Limit != nil { // only now, as the kernel log is still that of a tree which ran before we looked
		rep.Outcome, rep.Limit, rep.ExitCode = report.OutcomeTimeout, opts.Limit, opts.ExitCode
	}
	if opts.GPUDebugger {
		askDebugger(ctx, rep)
		diagnose.Report(rep)
	}
	if opts.OnHang != "" {
		runHook(ctx, rep, opts.OnHang, "", os.Environ())
	}
	return rep, nil
}

// readable returns the process that id is, or is a thread of, if its memory may be read.
func readable(id int) (pid int, err error) {
	status := procfile.ReadStatus(procfile.Dir(id))
	if id <= 0 || status.TGID == 0 {
		return 0, fmt.Errorf("there is no process %d here: check the pid, and that hangwatch runs in the same container", id)
	}
	tids, _ := procfile.Numbers(procfile.Dir(status.TGID)+"/task", 2)
	if status.State == 'Z' && len(tids) <= 1 {
		return 0, fmt.Errorf("process %d has exited, and waits to be reaped: attach to its parent", id)
	}
	if status.State == 'Z' && len(tids) > 1 {
		id = tids[0] + tids[1] - status.TGID // one that is not the leader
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
