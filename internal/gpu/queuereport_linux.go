package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/gpu/aql"
	"github.com/hangwatch/hangwatch/internal/gpu/device"
	"github.com/hangwatch/hangwatch/report"
)

// read adds the queues, the kernels at their heads, and which GPUs they are on.
func (s *queueSource) read(ctx context.Context, _ Job, rep *report.Report) {
	if len(s.histories) == 0 || rep.Verdict == nil {
		return
	}
	addresses := device.AMDAddresses(ctx, s.sysfs)
	var queues []report.Queue
	for _, p := range rep.Processes {
		// A process that died unseen has only looks from before.
		h := s.histories[p.PID]
		if diedUnseen := p.Death != nil && p.Death.TID == 0; h == nil || diedUnseen {
			continue
		}
		addQueueGap(rep, p, h.last())
		for _, q := range h.last().queues {
			q.PID, q.Device = p.PID, addresses[q.GPU]
			queues = append(queues, h.compare(q.Queue, stallTime(rep)))
		}
	}
	if len(queues) == 0 {
		return
	}
	rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
	rep.GPU.Queues = queues
	rep.GPU.Partial = slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		return s.histories[p.PID] != nil && errors.Is(s.histories[p.PID].last().err, aql.ErrPartial)
	})
	markUsed(rep.GPU)
	addKernels(rep, headKernels(suspects(rep)))
	nameFaultingKernel(rep)
}

// stallTime is how far back the trouble can reach. Older looks were for a limit that was then met, and show work from before it.
func stallTime(rep *report.Report) report.Seconds {
	const least = 1
	switch {
	case rep.Limit != nil:
		return max(rep.Limit.Seconds, least)
	case rep.Outcome == report.OutcomeSnapshot:
		return report.SecondsOf(historyTime)
	}
	return max(rep.Elapsed-rep.Progress.LastOutput, least)
}

// compare sets what the looks of the last span tell of a queue in the last one.
func (h *history) compare(q report.Queue, span report.Seconds) report.Queue {
	// A head may last this share of the time, and still be one of many.
	const usualShare, fewPackets = 1.0 / 3, 8
	now, same, finishedLikeIt := h.last().time, true, false
	sinceAdded, ranKernels := report.Seconds(0), false
	for _, look := range slices.Backward(h.looks) {
		i := slices.IndexFunc(look.queues, func(old aql.Queue) bool { return old.ID == q.ID && old.Ring == q.Ring && old.Finished <= q.Finished })
		if i < 0 || report.SecondsOf(now.Sub(look.time)) > span {
			continue
		}
		old := look.queues[i]
		q.Watched, q.Advanced = report.SecondsOf(now.Sub(look.time)), q.Finished-old.Finished
		if old.Head != nil && old.Head.Kernel != "" && !old.Head.Internal {
			ranKernels = true
		}
		if old.Finished+uint64(old.Pending) == q.Finished+uint64(q.Pending) {
			sinceAdded = q.Watched
		}
		if same = same && old.Finished == q.Finished && (old.Head == nil) == (q.Head == nil); same {
			q.Still = q.Watched
		} else if old.Head != nil && q.Head != nil && old.Head.Kernel != "" && old.Head.Kernel == q.Head.Kernel {
			finishedLikeIt = true
		}
	}
	longKernels := finishedLikeIt && q.Advanced <= fewPackets
	q.Moving = q.Still < usualShare*q.Watched || longKernels
	q.Launching = ranKernels && sinceAdded < usualShare*q.Watched
	return q
}

func addQueueGap(rep *report.Report, p report.Process, look queueLook) {
	const source = "gpu_queues"
	err := look.err
	waits := rep.Verdict.Kind == report.GPUWait && slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Blamed })
	if err == nil && len(look.queues) == 0 && waits {
		err = errors.New("no queue of a known layout is in its memory")
	}
	if err != nil && !slices.ContainsFunc(rep.Gaps, func(g report.Gap) bool { return g.Source == source }) {
		rep.Gaps = append(rep.Gaps, report.Gap{
			Source: source, Reason: fmt.Sprintf("pid %d: %v", p.PID, err), Remedy: "--gpu-debugger or --debug-agent can name the running kernel",
		})
	}
}

// markUsed leaves only the queues' GPUs marked, since the runtime opens every one that it can see.
func markUsed(gpu *report.GPU) {
	used := map[string]bool{}
	for _, q := range gpu.Queues {
		if q.Device != "" {
			used[q.Device] = true
		} else if q.Pending > 0 {
			return
		}
	}
	for i, d := range gpu.Devices {
		if d.Vendor == "AMD" && len(used) > 0 && !gpu.Partial {
			gpu.Devices[i].Used = used[d.Address]
		}
	}
}

// suspects returns the queue that an error message names; else those that stand still; else all.
func suspects(rep *report.Report) []report.Queue {
	for _, q := range rep.GPU.Queues {
		names := func(f report.Fault) bool { return strings.Contains(f.Message, "Queue "+q.Ring.String()+" ") }
		if slices.ContainsFunc(rep.Faults, names) {
			return []report.Queue{q}
		}
	}
	still := slices.DeleteFunc(slices.Clone(rep.GPU.Queues), func(q report.Queue) bool { return q.Moving })
	heldFromOutside := slices.ContainsFunc(still, func(q report.Queue) bool { return q.Head != nil && q.Head.AwaitsOutside })
	if stalled := heldFromOutside || len(headKernels(still)) > 0; stalled && len(rep.Faults) == 0 {
		return still
	}
	return rep.GPU.Queues
}

func headKernels(queues []report.Queue) (kernels []report.Kernel) {
	for _, q := range queues {
		kernel := report.Kernel{PID: q.PID, SeenBy: report.SeenInQueue, Device: q.Device}
		switch head := q.Head; {
		case head == nil:
		case head.Kind == report.PacketLaunch:
			kernel.Name, kernel.Grid, kernel.Block, kernel.Behind = head.Kernel, head.Grid, head.Block, q.Pending-1
		case head.Kind == report.PacketBarrier && !head.AwaitsOutside && len(head.AwaitsQueues) == 0 && !q.Moving:
			// Only the launch before it can hold up this barrier: the GPU took that off the queue as it started it.
			kernel.Name, kernel.Behind = q.Previous, q.Pending
		}
		if kernel.Name != "" {
			kernels = append(kernels, kernel)
		}
	}
	return kernels
}

// nameFaultingKernel names the kernel of the last fault, if the processes that it ended were running only one.
func nameFaultingKernel(rep *report.Report) {
	var names []string
	for _, k := range rep.GPU.Kernels {
		if slices.ContainsFunc(rep.Processes, func(p report.Process) bool { return p.PID == k.PID && p.Death != nil }) {
			names = append(names, k.Name)
		}
	}
	if names = slices.Compact(names); len(names) != 1 {
		return
	}
	for i, fault := range slices.Backward(rep.Faults) {
		if slices.Contains([]string{"gpu-memory-fault", "gpu-exception", "gpu-assert", "gpu-hang"}, fault.Class) {
			rep.Faults[i].Kernel = cmp.Or(fault.Kernel, names[0])
			return
		}
	}
}
