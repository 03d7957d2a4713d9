package gpustack

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// A Wait is a host thread's wait for a GPU or for other ranks.
type Wait struct {
	// Call is the API call that the user made, such as "hipStreamSynchronize".
	// Where the stack shows none, it is the driver's request or function.
	Call string
	// Runtime is a name such as "HIP", "CUDA" or "RCCL".
	Runtime string
	// Frame is the index of Call's frame, or 0 when it has none.
	Frame int
	// Hint says what that kind of wait means and what to try.
	Hint string
	// Peers says that it waits for other ranks.
	Peers bool
	// Blocks says that the call cannot keep returning unless the GPU gets on, as a query can.
	Blocks bool
	// Copies says that the call is a copy, which may wait for a copy engine.
	Copies bool
	// InDriver says that it is in a request that the driver should answer by itself, whatever the GPU's work.
	InDriver bool
	// AtExit says that the runtime waits as the process exits.
	AtExit bool
}

// Waiting reports whether t spins or sleeps until a GPU, or another rank's
// collective library, gets on. It is false for a thread that is [Idle].
func Waiting(t report.Thread) (w Wait, ok bool) {
	if waitsFor(t, report.WaitLock, report.WaitGIL) || Idle(t) {
		return Wait{}, false
	}
	t.Frames = withCallees(t.Frames)
	request, awaitsWork := driverWait(t)
	w, inRuntime := Inside(t)
	switch {
	case isHeldByDriver(t):
		w.InDriver, w.Blocks, request = true, false, t.Wait.Object
	case awaitsWork:
	case !inRuntime || !waitsInRuntime(t, t.Frames[:w.Frame+1]):
		return Wait{}, false
	}
	if !inRuntime {
		w.Runtime, w.Hint = "the GPU driver", hintDriver
	}
	w.Call = cmp.Or(w.Call, request, "a "+w.Runtime+" call")
	return w, true
}

// Inside describes the call of a runtime's that t is in, whether or not the stack
// shows it waiting there. Call is empty if nothing names it.
func Inside(t report.Thread) (w Wait, ok bool) {
	frames := withCallees(t.Frames)
	entry, found := entryFrame(frames)
	if !found {
		return Wait{}, false
	}
	inside := frames[:entry+1]
	w = Wait{Call: apiName(bareName(inside[entry].Function)), Runtime: runtimeOf(inside[entry]), Frame: entry, Hint: hintWork}
	w.AtExit = hasFunction(frames[entry:], []string{"exit", "__run_exit_handlers"})
	kind := outermostCall(inside)
	if kind == nil && hasFunction(inside, peerWaits) {
		kind = findCall("ncclCommInitRank")
	}
	if kind != nil {
		w.Hint, w.Peers, w.Copies = kind.hint, kind.peers, kind.copies
		w.Blocks = !kind.polls && !strings.Contains(w.Call, "Async")
	}
	return w, true
}

// waitsInRuntime reports whether the frames of a runtime's call show a wait.
func waitsInRuntime(t report.Thread, inside []report.Frame) bool {
	if hasFunction(inside, innerWaits) || hasFunction(inside, peerWaits) {
		return true
	}
	kind := outermostCall(inside)
	switch {
	case kind == nil, slices.ContainsFunc(inside[:len(inside)-1], doesHostWork):
		return false
	case kind.waits == always:
		return true
	case isBusyInLibc(t):
		return false
	}
	return kind.waits == mostly || showsWait(t, inside)
}

// withCallees names each nameless frame after the function that its caller's instruction leads to.
func withCallees(frames []report.Frame) []report.Frame {
	if !slices.ContainsFunc(frames, func(f report.Frame) bool { return f.Calls != "" }) {
		return frames
	}
	named := slices.Clone(frames)
	for i := 1; i < len(named); i++ {
		named[i-1].Function, named[i].Calls = cmp.Or(named[i-1].Function, named[i].Calls), ""
	}
	return named
}

// isHeldByDriver reports whether t has stood still in a request to a GPU driver that does not wait for work.
func isHeldByDriver(t report.Thread) bool {
	if !waitsFor(t, report.WaitFile) || t.Syscall != "ioctl" || t.Activity.Still == 0 {
		return false
	}
	device := t.Wait.Device
	return device == "/dev/kfd" || strings.HasPrefix(device, "/dev/dri/") || strings.HasPrefix(device, "/dev/nvidia")
}

func waitsFor(t report.Thread, kinds ...report.WaitKind) bool {
	return t.Wait != nil && slices.Contains(kinds, t.Wait.Kind)
}

// driverWait names the request or kernel function in which t waits for a GPU.
func driverWait(t report.Thread) (string, bool) {
	if waitsFor(t, report.WaitGPU) && t.Wait.Object != "" {
		return t.Wait.Object, true
	}
	for _, line := range append([]string{t.Wchan}, t.KernelStack...) {
		if symbol := kernelSymbol(line); matchAny(fences, symbol) || symbol == "kfd_wait_on_events" {
			return symbol, true
		}
	}
	if waitsFor(t, report.WaitGPU) {
		return "ioctl", true
	}
	return "", false
}

// entryFrame finds the frame at which the thread entered the runtime that it
// is now in. A thread that has left it again, for a callback, is in none.
func entryFrame(frames []report.Frame) (entry int, found bool) {
	named := false
	for i, f := range frames {
		switch runtime := runtimeOf(f); {
		case runtime == mathLibrary && found:
			// The call below says more than cuBLAS's or rocBLAS's own.
		case runtime != "":
			if isAPI := findCall(bareName(f.Function)) != nil || isEntryPoint(f); isAPI || !named {
				entry, found, named = i, true, isAPI
			}
		case isSystem(f):
		case linkedInto(f, frames[i+1:]):
		default:
			return entry, found
		}
	}
	return entry, found
}

// isEntryPoint reports whether f is any call of HIP's or CUDA's API.
func isEntryPoint(f report.Frame) bool {
	return runtimeOfFile(f.Module) != "" && matchAny([]string{"hip[A-Z]*", "cuda[A-Z]*", "cu[A-Z]*"}, apiName(bareName(f.Function)))
}

// linkedInto reports whether f may be a helper of a runtime that was linked
// into the same file: a waiting call of that file lies among its callers.
func linkedInto(f report.Frame, callers []report.Frame) bool {
	if f.Language != "" {
		return false
	}
	for _, caller := range callers[:min(len(callers), 16)] {
		if caller.Module == f.Module && findCall(bareName(caller.Function)) != nil {
			return true
		}
	}
	return false
}

// isSystem reports whether f is in a library that a runtime waits or spins in, or in no known file.
func isSystem(f report.Frame) bool {
	if f.Language != "" {
		return false
	}
	isUnknown := f.Module == "" && f.Function == ""
	return isUnknown || strings.HasSuffix(f.Module, "]") ||
		matchAny([]string{
			"libc", "libm", "libpthread", "librt", "libdl", "ld", "linux", "libstdc++", "libc++", "libgcc_s", "libdrm*",
			"libnuma", "libibverbs", "libmlx5", "libfabric", "libuc[pst]", "libmpi*", "libopen", "libpmix", "libLLVM", "libclang",
			"lib[alt]san", "libtcmalloc*", "libjemalloc",
		}, fileStem(f.Module))
}

// outermostCall returns the kind of the first call on the way in that can wait.
func outermostCall(frames []report.Frame) *call {
	for _, f := range slices.Backward(frames) {
		if kind := findCall(bareName(f.Function)); kind != nil {
			return kind
		}
	}
	return nil
}

func hasFunction(frames []report.Frame, patterns []string) bool {
	return slices.ContainsFunc(frames, func(f report.Frame) bool {
		return f.Language == "" && matchScoped(patterns, bareName(f.Function))
	})
}

func doesHostWork(f report.Frame) bool {
	name := strings.ToLower(strings.ReplaceAll(bareName(f.Function), "_", ""))
	return matchAny(hostWorkFiles, fileStem(f.Module)) ||
		slices.ContainsFunc(hostWork[:], func(word string) bool { return strings.Contains(name, word) })
}

// isBusyInLibc reports whether a thread is copying, allocating or reading a file.
func isBusyInLibc(t report.Thread) bool {
	return waitsFor(t, report.WaitFile, report.WaitFileLock, report.WaitChild, report.WaitPipeRead, report.WaitPipeWrite) ||
		isSystem(t.Frames[0]) && matchAny([]string{"*memcpy*", "*memmove*", "*memset*", "*memcmp*", "*malloc*", "str*", "__str*"},
			bareName(t.Frames[0].Function))
}

// showsWait looks for a sign of a wait in the frames inside a call that seldom waits.
func showsWait(t report.Thread, inside []report.Frame) bool {
	if t.State == "S" || len(inside) == 1 {
		return true
	}
	for _, f := range inside {
		name := strings.ToLower(bareName(f.Function))
		if matchAny([]string{"*wait*", "*sync*", "*finish*", "*poll*", "*yield*", "*sleep*"}, name) {
			return true
		}
		if !isSystem(f) {
			// NVIDIA's driver names nothing, so a full queue looks like any other work in it.
			mayBeLaunch := name == "" || strings.Contains(name, "cudart") || findCall(bareName(f.Function)) != nil
			return runtimeOf(f) == cuda && mayBeLaunch
		}
	}
	return false
}
