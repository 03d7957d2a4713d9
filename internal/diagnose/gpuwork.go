package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// longEnough is how long work must have stood still, for that to say who is to blame.
	longEnough report.Seconds = 0.3

	adviceKernel  = "find what that kernel loops on or waits for; if it only takes long, raise the limit"
	adviceMachine = "run it on another machine, and compare `hangwatch doctor` on the two"
)

// gpuWork sorts one process's queues by what they were doing.
type gpuWork struct {
	// read says that all of its queues are known.
	read bool
	// stuck have stood at their heads; those that wait for another queue are in following instead.
	stuck, following, moving []report.Queue
}

func (w gpuWork) unfinished() bool { return len(w.stuck)+len(w.following)+len(w.moving) > 0 }

func (w gpuWork) movesOn(device string) bool {
	return slices.ContainsFunc(w.moving, func(q report.Queue) bool { return q.Device == device })
}

func (g *graph) workOf(p *process) (work gpuWork) {
	if g.report.GPU == nil {
		return work
	}
	for _, q := range g.report.GPU.Queues {
		if q.PID != p.PID {
			continue
		}
		work.read = !g.report.GPU.Partial
		switch {
		case q.Moving:
			work.moving = append(work.moving, q)
		case q.Head == nil:
		case len(q.Head.AwaitsQueues) > 0 && !q.Head.AwaitsOutside:
			work.following = append(work.following, q)
		default:
			work.stuck = append(work.stuck, q)
		}
	}
	return work
}

func (g *graph) kernelsOf(p *process) (kernels []report.Kernel) {
	if g.report.GPU == nil {
		return nil
	}
	for _, k := range g.report.GPU.Kernels {
		if k.PID == p.PID || k.PID == 0 {
			kernels = append(kernels, k)
		}
	}
	return kernels
}

// A gpuCause is what the state of the GPU says about a wait for it. The kernel's log can overrule it.
type gpuCause struct {
	blame        report.Blame
	note, advice string
	// firm says that it shows a fault of the program's, whatever else is wrong with the machine.
	firm bool
}

// suspect weighs what t, which waits for the GPU, is waiting for.
func (g *graph) suspect(t *thread) gpuCause {
	work, kernels := g.workOf(t.process), g.kernelsOf(t.process)
	own := slices.IndexFunc(kernels, func(k report.Kernel) bool { return !strings.HasPrefix(k.Name, "__amd_rocclr_") })
	switch {
	case t.gpu.InDriver:
		return gpuCause{
			blame: blameAfter(t.Activity.Still, report.BlameMachine), advice: adviceMachine,
			note: fmt.Sprintf("the driver has not answered the %s for %v", t.wait.Object, t.Activity.Still),
		}
	case own >= 0:
		return g.suspectKernel(kernels[own], work)
	case len(work.stuck) > 0:
		// What the program has queued can starve the runtime's own commands.
		i := max(0, slices.IndexFunc(work.stuck, func(q report.Queue) bool { return !isRuntimes(q.Head) }))
		return suspectHead(work.stuck[i])
	case len(work.following) > 0:
		return gpuCause{
			blame: blameAfter(work.following[0].Still, report.BlameProgram), firm: true,
			note:   "no kernel is running: every queue that holds work waits for work that is queued behind a wait",
			advice: "check the order of the events that the streams wait for; streams share a few queues (GPU_MAX_HW_QUEUES)",
		}
	case t.gpu.Peers:
		return g.suspectLoad(t)
	case work.read && t.gpu.Copies:
		return gpuCause{
			blame:  blameAfter(g.emptyFor(t.process), report.BlameMachine),
			note:   "no kernel is running, and the queues are empty: a copy engine has not finished the copy",
			advice: "run it with HSA_ENABLE_SDMA=0: if that ends the hang, it is the copy engine or its firmware",
		}
	case work.read:
		return gpuCause{
			blame:  report.BlameUnknown,
			note:   "no kernel is running, and the queues are empty: it waits for a copy engine, or for another process's event",
			advice: "run it with HSA_ENABLE_SDMA=0: if that ends the hang, it is the copy engine or its firmware",
		}
	case g.report.GPU != nil && slices.Contains(g.report.GPU.IdlePIDs, t.process.PID):
		return gpuCause{
			blame: report.BlameUnknown, note: "the GPU's dump shows no kernel running",
			advice: "look for a stream that waits for an event, a value or a copy",
		}
	}
	return g.suspectLoad(t)
}

// blameAfter returns blame if the evidence has lasted, and else that it is not known.
func blameAfter(lasted report.Seconds, blame report.Blame) report.Blame {
	if lasted < longEnough {
		return report.BlameUnknown
	}
	return blame
}

func isRuntimes(head *report.Packet) bool { return head.Internal || head.Kind == report.PacketCommand }

// emptyFor returns how long all of p's queues are known to have been empty.
func (g *graph) emptyFor(p *process) report.Seconds {
	shortest := g.report.Elapsed
	for _, q := range g.report.GPU.Queues {
		if q.PID == p.PID {
			shortest = min(shortest, q.Still)
		}
	}
	return shortest
}

func (g *graph) suspectKernel(k report.Kernel, work gpuWork) gpuCause {
	s := gpuCause{blame: report.BlameProgram, advice: adviceKernel}
	if k.SeenBy == report.SeenInQueue {
		var still report.Seconds
		for _, q := range work.stuck {
			still = max(still, q.Still)
		}
		if s.blame = blameAfter(still, s.blame); g.isIdle(k.Device) && !work.movesOn(k.Device) {
			s.blame, s.advice = blameAfter(still, report.BlameMachine), adviceMachine
			s.note = "but the GPU is idle: it is not running this job's queue"
			return s
		}
	}
	if gpustack.Collective(k.Name) != "" {
		s.blame, s.advice = report.BlameUnknown, "a collective ends only when every rank has joined it: compare the ranks, then check the network"
	}
	return s
}

// isIdle reports whether the GPU at that address says that it does nothing.
func (g *graph) isIdle(address string) bool {
	return slices.ContainsFunc(g.report.GPU.Devices, func(d report.Device) bool {
		return address != "" && d.Address == address && d.BusyPercent != nil && *d.BusyPercent == 0
	})
}

// suspectHead explains a queue that stands at anything but a kernel of the program's with a known name.
func suspectHead(q report.Queue) gpuCause {
	const adviceValue = "find who should write that value: the host, another stream or another process"
	switch head := q.Head; {
	case head.Condition != "":
		note := fmt.Sprintf("no kernel is running: a stream waits until a value is %s, and it is %d", head.Condition, head.Value)
		return gpuCause{blame: report.BlameProgram, firm: true, note: note, advice: adviceValue}
	case head.Kernel == "__amd_rocclr_streamOpsWait", head.Kernel == "__amd_rocclr_batchMemOp":
		return gpuCause{blame: blameAfter(q.Still, report.BlameProgram), note: "that is how a stream waits for a value in memory", advice: adviceValue}
	case head.AwaitsOutside:
		return gpuCause{
			blame:  report.BlameUnknown,
			note:   "no kernel is running: a stream waits for a signal that a copy engine, the host or another process must set",
			advice: "look for a wait for a value or an event; if HSA_ENABLE_SDMA=0 ends the hang, it is the copy engine",
		}
	case isRuntimes(head) && q.Finished == 0:
		return gpuCause{blame: blameAfter(q.Still, report.BlameMachine), note: "the GPU has not run even the runtime's own first command", advice: adviceMachine}
	case isRuntimes(head), head.Kind == report.PacketBarrier:
		note := "the GPU stands at a command of the runtime's own, which waits for nothing"
		return gpuCause{blame: blameAfter(q.Still, report.BlameMachine), note: note, advice: adviceMachine}
	case head.Kind == report.PacketLaunch:
		note := "the GPU has not finished a kernel whose name could not be read" + launchText(report.Kernel{Grid: head.Grid, Block: head.Block, Behind: q.Pending - 1})
		return gpuCause{blame: blameAfter(q.Still, report.BlameProgram), note: note, advice: adviceKernel}
	}
	return gpuCause{blame: report.BlameUnknown, note: "a queue stands at a packet of a kind that is not known"}
}

// suspectLoad reads the busy figure, where nothing better is known.
func (g *graph) suspectLoad(t *thread) gpuCause {
	const working = 50
	s := gpuCause{blame: report.BlameUnknown}
	if t.gpu.Runtime == "CUDA" && !slices.ContainsFunc(g.report.Gaps, func(gap report.Gap) bool { return gap.Source == "gpu_dump" }) {
		s.advice = "pass --gpu-dump to name the running kernel and its line. " + t.gpu.Hint
	}
	devices, known := g.ownDevices()
	lowest, highest := 100, -1
	for _, d := range devices {
		if d.BusyPercent == nil {
			return s
		}
		lowest, highest = min(lowest, *d.BusyPercent), max(highest, *d.BusyPercent)
	}
	works, collective := highest >= working && (known || lowest >= working), unfinished(t.process.Collectives)
	switch {
	case works && collective != nil && collective.Backend != "gloo":
		s.note = fmt.Sprintf("the GPU is %d%% busy and has not finished %s: that waits for other ranks, or behind an earlier kernel", highest, collective.Name)
	case works:
		s.blame, s.note = report.BlameProgram, fmt.Sprintf("the GPU is %d%% busy: most likely a kernel that takes long, or does not end", highest)
	case highest == 0 && t.Activity.GPUQuery != "" && !t.gpu.Blocks:
		s.note = "but the GPU is idle: the loop may wait for something else as well"
	case highest == 0 && !t.gpu.Peers:
		s.blame = report.BlameMachine
		s.note = "the GPU is idle while the host waits for it: the work or its completion was lost, unless a stream waits for a value or an event"
	}
	return s
}
