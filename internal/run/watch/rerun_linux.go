package watch

import (
	"context"
	"os/exec"
	"time"

	"github.com/hangwatch/hangwatch/internal/gpu/gpuenv"
	"github.com/hangwatch/hangwatch/report"
)

func hungOrFaulted(rep *report.Report) bool {
	switch rep.Outcome {
	case report.OutcomeTimeout, report.OutcomeIdle, report.OutcomeDeadlock:
		return true
	}
	return rep.Verdict != nil && rep.Verdict.Kind == report.GPUFault
}

// rerun runs the command once more with tracing on. Of its output, which is huge, only a tail is kept.
func (r *run) rerun(ctx context.Context, rep *report.Report) {
	const rerunTail = 200
	first, added := r.child.cmd, gpuenv.TracingEnv(r.environ)
	cmd := &exec.Cmd{Path: first.Path, Args: first.Args, Dir: first.Dir, SysProcAttr: first.SysProcAttr, Env: withVariables(r.environ, added)}
	cfg := r.cfg
	cfg.RerunTraced, cfg.GPU.Debugger, cfg.OnHang, cfg.OnReport, cfg.Heartbeat = false, false, "", nil, 0
	cfg.GPU.Dump = false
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
