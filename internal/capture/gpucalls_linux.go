package capture

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// gpuCallDepth is how many frames may lie between a thread's pc and the code that called a GPU runtime.
const gpuCallDepth = 64

// codeOf returns the mappings that hold the code of such libraries.
func codeOf(maps []module.Mapping, isLibrary func(path string) bool) (code []module.Mapping) {
	for _, m := range maps {
		if m.Executable() && isLibrary(m.Path) {
			code = append(code, m)
		}
	}
	return code
}

// callersOf describes the callers on a stack that is inside a GPU runtime or MPI, and returns nil for any other.
func (t *target) callersOf(mem *memory.Cache, regs unwind.Regs, frames []unwind.Frame) []unwind.Caller {
	if !isInside(frames, t.gpuCode) && !isInside(frames, t.mpiCode) {
		return nil
	}
	return unwind.Callers(t.space, mem, regs, gpuCallDepth)
}

func isInside(frames []unwind.Frame, code []module.Mapping) bool {
	return slices.ContainsFunc(code, func(m module.Mapping) bool {
		return slices.ContainsFunc(frames[:min(len(frames), gpuCallDepth)], func(f unwind.Frame) bool { return m.Start <= f.PC && f.PC < m.End })
	})
}

// nameCalls sets Calls in the frames below a nameless one. Threads with equal stacks share frames, and get equal names.
func (t *target) nameCalls(frames []report.Frame, callers []unwind.Caller) {
	for _, caller := range callers {
		i := slices.IndexFunc(frames, func(f report.Frame) bool { return uint64(f.PC) == caller.PC })
		if caller.Callee == 0 || i < 1 || frames[i-1].Function != "" {
			continue
		}
		frames[i].Calls = t.functionAt(caller.Callee)
	}
}

// functionAt names the function that starts at addr, if a symbol does.
func (t *target) functionAt(addr uint64) string {
	m, err := t.space.Module(addr)
	if err != nil {
		return ""
	}
	if symbol := m.Function(addr - m.Bias); symbol.Addr+m.Bias == addr {
		return module.Demangle(symbol.Name)
	}
	return ""
}

// gpuQuery names the call with which the loop that a thread naps or yields in asks whether the GPU is done.
// Only the user's innermost loop counts: one further out would ask only once that has ended.
func (t *target) gpuQuery(th *thread) string {
	const mostThreads, mostFrames = 64, 3
	naps := th.Wait != nil && th.Wait.Kind == report.WaitSleep
	// One that naps briefly may have woken before its wait was read.
	isAwake := th.State == "R" || th.Wait == nil
	runsInCall := isAwake && len(th.Frames) > 0 && !th.Frames[0].User
	if mayPoll := naps || runsInCall; !mayPoll || t.gpuCode == nil || t.opts.Crash != nil || t.gpuLoops == mostThreads {
		return ""
	}
	t.gpuLoops++
	var places []uint64
	for _, f := range th.Frames {
		if f.User && f.Language == "" {
			places = append(places, uint64(f.PC))
		}
	}
	places = slices.Compact(places) // inlined calls share one
	mem := memory.NewCache(t.memory)
	for _, pc := range places[:min(len(places), mostFrames)] {
		callees, loops := unwind.LoopCallees(t.space, mem, pc)
		for _, callee := range callees {
			if name := t.functionAt(callee); gpustack.IsQuery(name) {
				return name
			}
		}
		if loops {
			break
		}
	}
	return ""
}

// wakesInGPUCall reports whether a thread that mostly sleeps may be making one blocking GPU call after another.
func (t *target) wakesInGPUCall(th *thread) bool {
	return len(th.looks) > 0 && isInside(th.looks[0].frames, t.gpuCode) && th.Activity.Wakeups > 0 && !t.startedInGPURuntime(th)
}

// gpuCallReturned reports whether a thread was seen to end a blocking GPU call, and to make another.
func (t *target) gpuCallReturned(th *thread, views [][]report.Frame) bool {
	for i, view := range views {
		if first, blocked := blockedCaller(view, th.looks[i].callers); blocked {
			return t.returnedEarlier(th, th.looks[i].callers, first) || t.calledAgain(th, views, blockedCaller)
		}
	}
	return false
}

// calledAgain reports whether the callers of a blocking call moved on between two looks. callerOf finds the first of them.
func (t *target) calledAgain(th *thread, views [][]report.Frame, callerOf func([]report.Frame, []unwind.Caller) (int, bool)) bool {
	var known []unwind.Caller
	for i, view := range views {
		callers := th.looks[i].callers
		switch first, inCall := callerOf(view, callers); {
		case !inCall:
		case known == nil:
			known = callers[first:]
		case movedOn(known, callers[first:], t.runsAlone(th)):
			return true
		}
	}
	return false
}

// returnedEarlier looks for calls that take longer than the burst of looks. One return could have been the last, so it asks for two.
func (t *target) returnedEarlier(th *thread, callers []unwind.Caller, first int) bool {
	returns, later := 0, callers[first:]
	for _, stacks := range slices.Backward(t.opts.GPUStacks) {
		if old, copied := stacks[th.TID]; copied {
			if earlier := t.earlierCallers(old, callers, first); earlier != nil && movedOn(earlier, later, t.runsAlone(th)) {
				returns, later = returns+1, earlier
			}
		}
	}
	return returns >= 2
}

// blockedCaller returns the index of the caller of the blocking GPU call that a stack is in, if it is in one.
func blockedCaller(frames []report.Frame, callers []unwind.Caller) (index int, ok bool) {
	if callers == nil {
		return 0, false
	}
	w, ok := gpustack.Waiting(report.Thread{State: "R", Frames: frames})
	if !ok || !w.Blocks {
		return 0, false
	}
	for _, f := range frames[w.Frame+1:] {
		// A GPU library's own loop around the call says nothing of the program.
		if i := slices.IndexFunc(callers, func(c unwind.Caller) bool { return c.PC == uint64(f.PC) }); i >= 0 && !gpustack.Runtime(f) {
			return i, true
		}
	}
	return 0, false
}

// movedOn compares two looks at the same callers. Their variables count only if no other thread can have written them.
func movedOn(before, after []unwind.Caller, trustVariables bool) bool {
	for i := range min(len(before), len(after)) {
		a, b := before[i], after[i]
		if !isSameCall(a, b) {
			return a.Known != 0 && b.Known != 0 // else one of the two may be a wrong guess
		}
		otherRegisters := a.Known != 0 && a.Known == b.Known && a.Registers != b.Registers
		otherVariables := trustVariables && a.Variables != 0 && b.Variables != 0 && a.Variables != b.Variables
		if otherRegisters || otherVariables {
			return true
		}
	}
	return false
}

// runsAlone reports whether every other thread that ran of late is a GPU runtime's own.
func (t *target) runsAlone(th *thread) bool {
	for i := range t.threads {
		other := &t.threads[i]
		ran := other.State == "R" || other.Activity.Wakeups > 0
		if other != th && ran && !t.startedInGPURuntime(other) {
			return false
		}
	}
	return true
}

// startedInGPURuntime looks at the frame that libc's clone and start_thread have called.
func (t *target) startedInGPURuntime(th *thread) bool {
	const libcFrames = 2
	if len(th.looks) == 0 || len(th.looks[0].frames) <= libcFrames {
		return false
	}
	frames := th.looks[0].frames
	m, _ := t.space.Find(frames[len(frames)-1-libcFrames].PC)
	return gpustack.RuntimeFile(m.Path)
}
