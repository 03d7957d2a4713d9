package gpu

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/gpu/gpuenv"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// agentTime bounds the debug agent's dump; agentSilence is taken for its end.
const agentTime, agentSilence = 10 * time.Second, time.Second

// An agentSource has the ROCm debug agent print the waves into the tree's output.
type agentSource struct {
	passive
	loaded bool
}

func (s *agentSource) arm(environ []string) (map[string]string, []report.Gap) {
	added, gap := gpuenv.AgentEnv(environ)
	if s.loaded = gap == nil; !s.loaded {
		return nil, []report.Gap{*gap}
	}
	return added, nil
}

func (s *agentSource) read(_ context.Context, job Job, rep *report.Report) {
	faulted := slices.ContainsFunc(rep.Faults, func(f report.Fault) bool { return f.Class == "gpu-memory-fault" })
	if s.loaded && faulted && !job.Output.GPUMessages().AgentSpoke {
		addAgentGap(rep, report.Gap{Reason: "the agent printed nothing about the fault", Remedy: "check that it is of the same ROCm version as the runtime"})
	}
}

func (s *agentSource) ask(ctx context.Context, job Job, rep *report.Report) {
	before, asked := len(job.Output.GPUMessages().Kernels), false
	for _, p := range rep.Processes {
		if agentListens(p) && unix.Kill(p.PID, unix.SIGQUIT) == nil {
			asked = true
		}
	}
	if !asked {
		addAgentGap(rep, report.Gap{
			Reason: "no process had the agent loaded and listening for SIGQUIT",
			Remedy: "check that the program starts the ROCm runtime, without --disable-linux-signals",
		})
		return
	}
	awaitSilence(ctx, job.Output)
	said := job.Output.GPUMessages()
	addKernels(rep, said.Kernels[min(before, len(said.Kernels)):])
	switch rep.Faults = said.Faults; {
	case len(said.Kernels) > 0 || len(said.Faults) > 0:
	case len(said.Gaps) > 0:
		addAgentGap(rep, said.Gaps[0])
	default:
		addAgentGap(rep, report.Gap{Reason: "the agent printed no waves: no kernel was running, or it did not answer", Remedy: "try --gpu-debugger instead"})
	}
}

// agentListens is false where SIGQUIT would kill instead.
func agentListens(p report.Process) bool {
	loaded := slices.ContainsFunc(p.Maps, func(m report.Map) bool { return strings.Contains(m.Path, "/librocm-debug-agent") })
	return loaded && p.Death == nil && procfile.ReadStatus(procfile.Dir(p.PID)).Caught.Has(int(unix.SIGQUIT))
}

func awaitSilence(ctx context.Context, output Output) {
	for asked := time.Now(); ctx.Err() == nil && time.Since(asked) < agentTime; time.Sleep(agentSilence / 40) {
		if min(time.Since(asked), time.Since(output.Last())) >= agentSilence {
			return
		}
	}
}

// addAgentGap keeps only the first reason why the agent told nothing.
func addAgentGap(rep *report.Report, gap report.Gap) {
	gap.Source = cmp.Or(gap.Source, "debug_agent")
	if !slices.ContainsFunc(rep.Gaps, func(g report.Gap) bool { return g.Source == gap.Source }) {
		rep.Gaps = append(rep.Gaps, gap)
	}
}
