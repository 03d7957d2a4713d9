package gpustack

import (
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
}

// Waiting reports whether t spins or sleeps until a GPU, or another rank's
// collective library, gets on. It is false for a thread that is [Idle].
func Waiting(t report.Thread) (w Wait, ok bool) {
	if waitsFor(t, report.WaitLock, report.WaitGIL) || Idle(t) {
		return Wait{}, false
	}
	request, inDriver := driverWait(t)
	entry, found := entryFrame(t.Frames)
	if !found {
		if !inDriver {
			return Wait{}, false
		}
		return Wait{Call: request, Runtime: "the GPU driver", Hint: hintDriver}, true
	}

	inside := t.Frames[:entry+1]
	name := bareName(inside[entry].Function)
	w = Wait{Call: apiName(name), Runtime: runtimeOf(inside[entry]), Frame: entry, Hint: hintWork}
	kind := outermostCall(inside)
	if kind != nil {
		w.Hint, w.Peers = kind.hint, kind.peers
	}
	switch {
	case inDriver, hasFunction(inside, innerWaits):
	case hasFunction(inside, peerWaits):
		if kind == nil {
			w.Hint, w.Peers = findCall("ncclCommInitRank").hint, true
		}
	case kind == nil, slices.ContainsFunc(inside[:entry], doesHostWork):
		return Wait{}, false
	case kind.waits != always && isBusyInLibc(t), kind.waits == seldom && !showsWait(t, inside):
		return Wait{}, false
	}
	if w.Call == "" {
		w.Call = request
	}
	if w.Call == "" {
		w.Call = "a " + w.Runtime + " call"
	}
	return w, true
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
	return f.Language == "" && (f.Module == "" && f.Function == "" || strings.HasSuffix(f.Module, "]") ||
		matchAny([]string{
			"libc", "libm", "libpthread", "librt", "libdl", "ld", "linux", "libstdc++", "libc++", "libgcc_s", "libdrm*",
			"libnuma", "libibverbs", "libmlx5", "libfabric", "libuc[pst]", "libmpi*", "libopen", "libpmix", "libLLVM", "libclang",
		}, fileStem(f.Module)))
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
			return runtimeOf(f) == cuda && (name == "" || strings.Contains(name, "cudart") || findCall(bareName(f.Function)) != nil)
		}
	}
	return false
}
