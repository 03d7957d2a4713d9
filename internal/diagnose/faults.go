package diagnose

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// faultMemory is how long before the last output a fault may be, and still explain the end.
const faultMemory report.Seconds = 10

// weighFaults lets a GPU error in the output explain a failure, or a hang that nothing firmer explains.
func (g *graph) weighFaults(f finding) finding {
	r := g.report
	ended := r.Outcome == report.OutcomeExited || r.Outcome == report.OutcomeSignaled
	aborted := r.ExitCode == crashStatus("SIGABRT")
	// In order of weight: the later ones are often the results of the earlier.
	for _, class := range []string{"gpu-memory-fault", "gpu-hang", "gpu-oom", "collective-timeout"} {
		i := slices.IndexFunc(r.Faults, func(fault report.Fault) bool {
			return fault.Class == class && r.Progress.LastOutput-fault.At <= faultMemory
		})
		if i < 0 {
			continue
		}
		explained := faultFinding(r.Faults[i])
		isFault := explained.Kind == report.GPUFault
		switch {
		case ended && (f.Kind != report.Crash || aborted || isFault):
			// The thread that aborts is the runtime's, and only the messenger.
			if f.Kind == report.Crash {
				explained.note("then " + f.Summary)
			}
		case !ended && isFault && (f.Kind == report.GPUWait || f.Kind == report.Blocked || f.Kind == report.Unknown):
			explained.culprits = f.culprits
			explained.note("then it hung: " + f.Summary)
		default:
			continue
		}
		return explained
	}
	return f
}

func faultFinding(fault report.Fault) finding {
	in := ""
	if fault.Kernel != "" {
		in = " in kernel " + fault.Kernel
	}
	var f finding
	switch fault.Class {
	case "gpu-memory-fault":
		f = newFinding(report.GPUFault, report.Likely, "the GPU made an invalid memory access"+in, "check that kernel's indices and pointers")
		if in == "" {
			f.Advice = "the text does not name the kernel: pass --rerun-traced or --debug-agent, or use compute-sanitizer"
		}
		return f
	case "gpu-hang":
		f = newFinding(report.GPUFault, report.Likely, "the runtime reported that the GPU hung"+in, "look for a kernel that never ends; if other tests fail alike, suspect the machine")
	case "gpu-oom":
		f = newFinding(report.OOM, report.Likely, "the GPU ran out of memory", "allocate less, or check that no other job holds memory on this GPU")
	default:
		f = newFinding(report.GPUWait, report.Likely, "a collective operation timed out", "the cause is on the rank that did not join: run every rank under hangwatch with a shorter limit")
	}
	f.Blame = report.BlameUnknown
	return f
}
