package gpustack

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// idleLoops are the main loops of threads that a healthy run has too.
var idleLoops = []string{
	"Runtime::AsyncEventsLoop", "HostcallListener::consumePackets", "SvmProfileControl::PollSmi*", "dbgapi_worker",
	"ncclProxyService", "ncclProxyServiceUDS", "ncclProxyProgress", "persistentThread", "ncclIbAsyncThreadMain",
	"rasThreadMain", "bootstrapRoot", "nvshmemi_proxy_progress*",
	"ProcessGroupNCCL::ncclCommWatchdog*", "ProcessGroupNCCL::watchdogHandler", "ProcessGroupNCCL::heartbeatMonitor",
	"ProcessGroupNCCL::workCleanupLoop", "ProcessGroupNCCL::Watchdog::run*", "ProcessGroupNCCL::HeartbeatMonitor::runLoop",
}

// idleNames are the names that such threads give themselves.
var idleNames = []string{
	"cuda-EvtHandlr", "cuda[0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f][0-9a-f]*", "RocrDebugAgent",
	"pt_nccl_watchdg", "pt_nccl_heartbt", "NCCL Progress*", "NCCL Service*", "NCCL UDS*", "NCCL IbAsync*", "NCCL RAS*", "NCCL BootstrapR*",
}

// Idle reports whether t is one of the threads that a GPU runtime or a
// collective library keeps for itself, doing what it does in a healthy run.
func Idle(t report.Thread) bool {
	if waitsFor(t, report.WaitLock, report.WaitGIL) || t.State == "D" {
		return false
	}
	// A thread's main loop is among its outermost frames.
	const loopDepth = 24
	frames := t.Frames
	for i := max(0, len(frames)-loopDepth); i < len(frames); i++ {
		f := frames[i]
		switch name := bareName(f.Function); {
		case f.Language != "":
			return false
		case matchScoped(idleLoops, name):
			// They also run the user's callbacks, which can hang.
			return !slices.ContainsFunc(frames[:i], func(f report.Frame) bool { return f.User })
		case matchScoped([]string{"HostQueue::loop"}, name):
			// It runs commands too, and is idle only while it sleeps for the next.
			return t.State != "R" && !waitsFor(t, report.WaitGPU) && !hasFunction(frames[:i], innerWaits) &&
				!hasFunction(frames[:i], []string{"*::submit*"}) && ownThread(frames)
		}
	}
	if matchAny(idleNames, t.Name) {
		return !slices.ContainsFunc(frames, func(f report.Frame) bool { return f.User })
	}
	return strippedIdle(t)
}

// strippedIdle knows a runtime's thread without its function names: the
// runtime started it, and it has never left the runtime.
func strippedIdle(t report.Thread) bool {
	if !ownThread(t.Frames) || t.StackError != "" {
		return false
	}
	root := len(t.Frames) - 1
	for root >= 0 && isSystem(t.Frames[root]) {
		root--
	}
	// With no start routine of libc's below it, the stack was cut short.
	if root < 0 || root == len(t.Frames)-1 || t.Frames[root+1].Module == "" || findCall(bareName(t.Frames[root].Function)) != nil {
		return false
	}
	if hasFunction(t.Frames, []string{"exit", "__run_exit_handlers", "__libc_start_*", "_dl_*"}) {
		return false
	}
	switch runtimeOfFile(t.Frames[root].Module) {
	case nccl, rccl, rocshmem, nvshmem:
		// Their proxies poll. A job that a rank's set-up runs in a thread is no proxy.
		return !hasFunction(t.Frames, peerWaits) && !hasFunction(t.Frames, innerWaits) && outermostCall(t.Frames) == nil
	}
	return t.State != "R"
}

// ownThread reports whether all frames are a runtime's or the system's.
func ownThread(frames []report.Frame) bool {
	return !slices.ContainsFunc(frames, func(f report.Frame) bool { return !isSystem(f) && !Runtime(f) })
}
