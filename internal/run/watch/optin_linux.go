package watch

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/source"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/run/hook"
	"github.com/hangwatch/hangwatch/report"
)

// untilCancelled runs work with a context that a cancelling signal ends. Other signals wait.
func (r *run) untilCancelled(ctx context.Context, work func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	for {
		select {
		case <-done:
			return
		case signal := <-r.signals():
			// Reaping now could take a tool's exit status from under its Wait.
			if signal != unix.SIGCHLD && r.handle(signal) {
				cancel()
			}
		}
	}
}

func (r *run) gatherOptIns(ctx context.Context, rep *report.Report) {
	// The hook is promised a tree that still hangs, and the GPU's sources may end the hang.
	if r.cfg.OnHang != "" {
		hook.Run(ctx, rep, r.cfg.OnHang, r.child.cmd.Dir, r.environ)
	}
	r.gpus.Ask(ctx, r.job(nil), rep)
	diagnose.Report(rep)
	source.Quote(rep)
}

// failOnGPUFault fails a command that exited with 0 after a fault. Armed for dumps, the driver may hide one from it.
func (r *run) failOnGPUFault(ctx context.Context, rep *report.Report) {
	log := func() report.KernelLog {
		survive(rep, "kernel_log", func() { r.readKernelLog(rep) })
		return rep.KernelLog
	}
	if rep.ExitCode == 0 && r.gpus.Faulted(ctx, log) {
		rep.ExitCode = 1
	}
}

// job describes the run to the GPU's sources. open lists the devices that the tree has open.
func (r *run) job(open []string) gpu.Job {
	return gpu.Job{Environ: r.environ, Open: open, Output: gpuOutput{r}}
}

// gpuOutput is a run's output, as the GPU's sources see it.
type gpuOutput struct{ run *run }

func (o gpuOutput) Last() time.Time { return o.run.lastOutput() }

func (o gpuOutput) GPUMessages() gpu.Messages {
	s := o.run.scanner.Summary()
	return gpu.Messages{Faults: s.Faults, Kernels: s.Kernels, Gaps: s.Gaps, AgentSpoke: s.AgentSpoke}
}
