package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// markGPUWaiters finds the waits that a stack alone does not show: a runtime without
// symbols may wait in any of its calls, and does so when its queues hold work.
func (g *graph) markGPUWaiters() {
	for _, p := range g.processes {
		if !g.workOf(p).unfinished() {
			continue
		}
		for _, t := range p.members {
			undecided := t.state == busy || t.state == polling || t.state == asleep
			if !undecided || t.wait.Kind == report.WaitLock || t.wait.Kind == report.WaitGIL {
				continue
			}
			if w, ok := gpustack.Inside(*t.Thread); ok {
				w.Call = cmp.Or(w.Call, "a "+w.Runtime+" call")
				// One that wakes on a timer may only have been caught in a call that returns.
				if t.state == asleep || t.posture == computing {
					t.posture = stuck
				}
				t.gpu, t.state = w, waitsForGPU
			}
		}
	}
}

// describeGPUWait is the finding for a trail that ends at a thread in a GPU runtime's wait.
func (g *graph) describeGPUWait(t *thread) finding {
	f := newFinding(report.GPUWait, report.Likely, t.label()+" "+t.gpuWaitText(), t.gpu.Hint, t)
	f.Blame = report.BlameUnknown
	return f
}

// gpuWaitText completes a sentence that starts with t's label.
func (t *thread) gpuWaitText() string {
	if t.state != waitsForGPU && t.Activity.GPUQuery != "" {
		return "waits for the GPU, polling with " + t.Activity.GPUQuery + t.in()
	}
	if t.state != waitsForGPU {
		return "keeps polling" + t.in() + ", presumably for the GPU"
	}
	text := "waits for the GPU"
	switch {
	case t.gpu.InDriver:
		text = "waits for the GPU's driver"
	case t.gpu.Peers:
		text = "waits for other ranks"
	}
	if t.gpu.AtExit {
		text += " at exit,"
	}
	return text + " in " + t.gpu.Call + calledFrom(t)
}

// explainByGPU revises a finding by what the GPU of its culprit's process was doing.
func (g *graph) explainByGPU(f finding) finding {
	if len(f.culprits) == 0 {
		return f
	}
	t := f.culprits[0]
	work := g.workOf(t.process)
	sleeps := f.Kind == report.Blocked && t.wait.Kind == report.WaitSleep
	if f.Kind != report.GPUWait && f.Kind != report.Spin && !sleeps {
		return g.adviseOnKernel(f)
	}
	if progress := t.gpuProgress(work); progress != "" {
		return g.slowOnGPU(t, progress)
	}
	if f.Kind != report.GPUWait {
		if !t.pollsGPU(work) {
			return g.adviseOnKernel(f)
		}
		chain := f.Chain
		f = g.describeGPUWait(t)
		f.Chain = chain
	}
	i := slices.IndexFunc(t.process.members, func(other *thread) bool { return other != t && other.holdsUpStream() })
	if i < 0 {
		return f
	}
	callback := t.process.members[i]
	if len(g.kernelsOf(t.process)) > 0 {
		f.note("a host callback has not returned either: " + callback.label() + " is" + callback.in())
		return f
	}
	return g.blameCallback(t, callback)
}

// adviseOnKernel is for a host that waits in a way of its own, as for a callback or a flag, while a kernel stands still.
func (g *graph) adviseOnKernel(f finding) finding {
	t := f.culprits[0]
	endedByCallback := []report.WaitKind{report.WaitEvent, report.WaitSemaphore, report.WaitFuture, report.WaitGroup, report.WaitReceive, report.WaitFlag}
	mayAwaitCallback := f.Kind == report.Blocked && slices.Contains(endedByCallback, t.wait.Kind)
	mayAwaitGPU := f.Kind == report.Spin || mayAwaitCallback
	if mayAwaitGPU && len(g.workOf(t.process).stuck) > 0 && len(g.kernelsOf(t.process)) > 0 {
		f.Advice = "if it waits for that kernel, or for a callback behind it, look at the kernel; otherwise " + f.Advice
	}
	return f
}

// gpuProgress completes "it was still", if t's work on the GPU was getting on.
func (t *thread) gpuProgress(work gpuWork) string {
	if len(work.moving) > 0 && (len(work.stuck) == 0 || t.feeds(work.moving)) {
		var finished uint64
		var watched report.Seconds
		for _, q := range work.moving {
			finished, watched = finished+q.Advanced, max(watched, q.Watched)
		}
		if finished == 0 {
			return "giving the GPU new work"
		}
		return fmt.Sprintf("getting work done on the GPU, which finished %s in the last %v", countOf(int(finished), "packet"), watched)
	}
	queuesAllow := len(work.stuck) == 0 || len(work.moving) > 0
	if t.Activity.Returned && queuesAllow {
		return "getting work done on the GPU: " + cmp.Or(t.gpu.Call, "its call") + " keeps returning"
	}
	return ""
}

// feeds reports whether only t can be launching the kernels that keep coming, and so is not held up by any other.
func (t *thread) feeds(moving []report.Queue) bool {
	launches := slices.ContainsFunc(moving, func(q report.Queue) bool { return q.Launching })
	return launches && !slices.ContainsFunc(t.process.members, func(other *thread) bool {
		return other != t && other.state != idle && other.Activity.Still == 0
	})
}

func (g *graph) slowOnGPU(t *thread, progress string) finding {
	f := newFinding(report.Slow, report.Likely, "it was still "+progress, "", t)
	if t.state == waitsForGPU {
		f.note("just then " + t.label() + " was in " + t.gpu.Call + calledFrom(t))
	} else if t.hasUser() {
		f.note("just then " + t.label() + " was" + t.in())
	}
	if limit := g.report.Limit; limit != nil {
		f.Advice = "raise the limit (" + limit.Flag + "), or check that the loop around this work ends"
	}
	return f
}

func calledFrom(t *thread) string {
	if !t.hasUser() {
		return ""
	}
	return ", called from " + t.place()
}

// pollsGPU reports whether t's loop asks a GPU that may have work, or gives way between looks at something while one has.
func (t *thread) pollsGPU(work gpuWork) bool {
	if t.Activity.GPUQuery != "" {
		return work.unfinished() || !work.read
	}
	naps := t.state == polling && (t.wait.Kind == report.WaitSleep || t.wait.Kind == "")
	return work.unfinished() && (naps || t.calls("sched_yield"))
}

// holdsUpStream reports whether t runs a host callback. Its stream goes on only once that returns.
func (t *thread) holdsUpStream() bool { return t.state != idle && gpustack.InCallback(*t.Thread) }

// blameCallback explains a wait for the GPU by the host callback that has not returned.
func (g *graph) blameCallback(waiter, callback *thread) finding {
	first := report.Link{
		Waiter: waiter.label(), WaiterTID: waiter.TID, Holder: callback.label(), HolderTID: callback.TID, Object: "the GPU", Inferred: true,
		Text: waiter.gpuWaitText() + ", behind the host callback in tid " + strconv.Itoa(callback.TID),
	}
	f := g.explainCallback(callback)
	for _, t := range waiter.process.members {
		if t == waiter || t.state == waitsForGPU { // their own waits are known
			f.dropNoteOn(t)
		}
	}
	if f.Kind == report.GPUWait && f.culprits[0].process == callback.process {
		end := f.culprits[0]
		chain := f.Chain
		summary := fmt.Sprintf("the host callback%s waits for %s, which waits for the GPU", callback.in(), end.label())
		if end == callback {
			summary = "a host callback " + callback.gpuWaitText() + ", and its stream waits for the callback"
		}
		f = newFinding(report.Deadlock, report.Likely, summary,
			"a callback must not wait for the GPU, nor for anything that a thread keeps while it waits for the GPU", callback, end)
		f.Chain = chain
	} else if f.Kind == report.Blocked || f.Kind == report.Spin {
		f.Summary = "a host callback holds up the GPU: " + f.Summary
	}
	if !slices.Contains(f.culprits, callback) {
		f.culprits = append(f.culprits, callback)
	}
	f.Chain = append([]report.Link{first}, f.Chain...)
	return f
}

// explainCallback follows a callback's wait. That some thread is stuck says nothing here: the callback is why it is.
func (g *graph) explainCallback(callback *thread) finding {
	path, loop := g.follow(callback)
	if loop >= 0 {
		return g.explain(callback)
	}
	var edges []edge
	for _, t := range path {
		if edges = append(edges, t.trail.edge); t.trail.to == nil || t.trail.weak() {
			break
		}
	}
	return g.explainEnd(path[:len(edges)], edges)
}

// aftermath says how a process ended after a GPU fault. A runtime aborts on a thread of its own, whose place says nothing.
func aftermath(crash finding) string {
	if len(crash.culprits) == 0 || crash.culprits[0].hasUser() || !slices.ContainsFunc(crash.culprits[0].Frames, gpustack.Runtime) {
		return crash.Summary
	}
	p := crash.culprits[0].process
	if p.Death == nil || p.Death.Signal != "SIGABRT" {
		return crash.Summary
	}
	for _, t := range p.members {
		if w, ok := gpustack.Inside(*t.Thread); ok && w.Call != "" && !gpustack.Idle(*t.Thread) && t != crash.culprits[0] {
			return "the runtime aborted, while " + t.label() + " was in " + w.Call + calledFrom(t)
		}
	}
	return "the runtime aborted pid " + strconv.Itoa(p.PID)
}
