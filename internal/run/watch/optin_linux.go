package watch

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// agentTime bounds the debug agent's dump; agentSilence is taken for its end.
	agentTime, agentSilence = 10 * time.Second, time.Second
	rerunTail               = 200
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
	if r.cfg.DebugAgent {
		r.askAgent(ctx, rep)
	}
	if r.cfg.GPUDebugger {
		askDebugger(ctx, rep)
	}
	if r.cfg.OnHang != "" {
		runHook(ctx, rep, r.cfg.OnHang, r.child.cmd.Dir, r.environ)
	}
	diagnose.Report(rep)
}

// askAgent has the ROCm debug agent print the waves, in the processes where SIGQUIT would not kill instead.
func (r *run) askAgent(ctx context.Context, rep *report.Report) {
	asked, before := time.Time{}, len(r.scanner.Summary().Kernels)
	for _, p := range rep.Processes {
		loaded := slices.ContainsFunc(p.Maps, func(m report.Map) bool { return strings.Contains(m.Path, "/librocm-debug-agent") })
		if loaded && p.Death == nil && procfile.ReadStatus(procfile.Dir(p.PID)).Caught.Has(int(unix.SIGQUIT)) && unix.Kill(p.PID, unix.SIGQUIT) == nil {
			asked = time.Now()
		}
	}
	gap := report.Gap{Source: "debug_agent", Reason: "no process had the agent loaded and listening for SIGQUIT", Remedy: "check that the program starts the ROCm runtime, without --disable-linux-signals"}
	if !asked.IsZero() {
		for ctx.Err() == nil && time.Since(asked) < agentTime && min(time.Since(asked), time.Since(r.lastOutput())) < agentSilence {
			time.Sleep(shortWindow / 4)
		}
		summary := r.scanner.Summary()
		addKernels(rep, summary.Kernels[min(before, len(summary.Kernels)):])
		if rep.Faults = summary.Faults; len(summary.Kernels) > 0 || len(summary.Faults) > 0 {
			return
		}
		gap.Reason, gap.Remedy = "the agent printed no waves: no kernel was running, or it did not answer", "try --gpu-debugger instead"
		if len(summary.Gaps) > 0 {
			gap = summary.Gaps[0]
		}
	}
	if !slices.ContainsFunc(rep.Gaps, func(g report.Gap) bool { return g.Source == gap.Source }) {
		rep.Gaps = append(rep.Gaps, gap)
	}
}

func hungOrFaulted(rep *report.Report) bool {
	switch rep.Outcome {
	case report.OutcomeTimeout, report.OutcomeIdle, report.OutcomeDeadlock:
		return true
	}
	return rep.Verdict != nil && rep.Verdict.Kind == report.GPUFault
}

// rerun runs the command once more with tracing on. Of its output, which is huge, only a tail is kept.
func (r *run) rerun(ctx context.Context, rep *report.Report) {
	first, added := r.child.cmd, gpu.TracingEnv(r.environ)
	cmd := &exec.Cmd{Path: first.Path, Args: first.Args, Dir: first.Dir, SysProcAttr: first.SysProcAttr, Env: withVariables(r.environ, added)}
	cfg := r.cfg
	cfg.RerunTraced, cfg.GPUDebugger, cfg.OnHang, cfg.OnReport, cfg.Heartbeat = false, false, "", nil, 0
	// Tracing ends every silence, so the first run's length stands in for limits that go by the output.
	if cfg.Timeout == 0 {
		cfg.Timeout = 2*time.Duration(float64(rep.Elapsed)*float64(time.Second)) + max(cfg.Idle, cfg.TestTimeout, time.Second)
	}
	var host *Host
	if r.host != nil {
		host = &Host{Signals: r.host.Signals, KeepsReports: true}
	} else {
		cfg.OnReport = func(*report.Report) {}
	}
	second, err := runWithTail(ctx, cmd, cfg, host, rerunTail)
	if second == nil {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "rerun", Reason: err.Error(), Remedy: "keep the command runnable after its first run"})
		return
	}
	rep.Rerun = &report.Rerun{
		Env: added, Outcome: second.Outcome, ExitCode: second.ExitCode, Verdict: second.Verdict, OutputTail: second.OutputTail,
		Reproduced: hungOrFaulted(second) && second.Verdict.Kind != report.Slow,
	}
}
