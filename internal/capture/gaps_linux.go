package capture

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// The remedies for missing rights.
const (
	PtraceRemedy      = "add --cap-add SYS_PTRACE to the container, and a seccomp profile that allows ptrace"
	KernelStackRemedy = "run as root, with --cap-add SYS_ADMIN in a container"
	ShimRemedy        = "make /tmp, /var/tmp or /dev/shm writable and not noexec"
)

const exitedMeanwhile = "it exited during the capture"

// DeniedRemedy says how to get the right to read another process's memory.
func DeniedRemedy() string {
	if scope := procfile.PtraceScope(); scope != 0 {
		return fmt.Sprintf("Yama's ptrace_scope is %d: run as root, start the command under hangwatch, or set kernel.yama.ptrace_scope=0", scope)
	}
	return "run as the process's user, or as root with --cap-add SYS_PTRACE in a container"
}

func (t *target) whyNoStack(th *thread) (reason, remedy string) {
	switch {
	case t.stuck:
		return "reading the process did not finish in time", "look for a thread of it in state D; else the machine is overloaded"
	case t.memory != nil && t.opts.Crash == nil && t.hasExited(th):
		return exitedMeanwhile, ""
	case errors.Is(t.unreadable, fs.ErrPermission):
		return "the process may not be read (another user's, not dumpable, or Yama)", DeniedRemedy()
	case errors.Is(th.refusal, errNoAnswer), th.State == "D" && t.opts.Route != "":
		return errNoAnswer.Error(), "see its kernel stack; --capture auto reads a blocked thread through /proc"
	case t.unreadable != nil && t.memory != nil:
		return "the process could not be read: " + t.unreadable.Error(), "raise the limit on open files, if that is the cause"
	case t.isSelf() && t.opts.OwnShim:
		return "it is running, and did not answer in time", "" // mostly Go's own threads, at work on this capture
	case t.isSelf():
		return "it is running in the watchdog's own process", "build with cgo, and call cshim.Inspect or watchtest.Guard"
	case th.running && t.callerMayWaitFor(th) && !t.mayStop([]*thread{th}):
		return "it is running in a child of this process, and a stop would fail another thread's epoll_wait or the like", "use `hangwatch attach`"
	case t.ptraceErr != nil:
		if tracer := procfile.ReadStatus(t.taskDir(th)).TracerPID; tracer != 0 {
			return fmt.Sprintf("pid %d is tracing it", tracer), "detach that debugger"
		}
		return "ptrace is refused: " + t.ptraceErr.Error(), PtraceRemedy + ", or start the command under hangwatch"
	case th.refusal != nil:
		return th.refusal.Error(), "use --capture auto"
	case th.running:
		return "it is running, and could not be held in time", "use --capture auto"
	}
	return "/proc does not say where it is", PtraceRemedy
}

// gaps names what the capture could not read, once for each cause.
func gaps(targets []*target, sample *procpoll.Sample) []report.Gap {
	var all []report.Gap
	var causes []report.Gap
	counts, first := map[report.Gap]int{}, map[report.Gap]int{}
	kernelStacks, threads := false, false
	for _, t := range targets {
		// Whatever failed on a process that was exiting failed for that reason.
		gone := len(t.gaps) > 0 && t.exitedUnexpectedly()
		for _, gap := range t.gaps {
			if !gone && !slices.Contains(all, gap) {
				all = append(all, gap)
			}
		}
		for i := range t.threads {
			th := &t.threads[i]
			wantsKernelStack := th.TID != 0 && t.opts.Crash == nil
			threads, kernelStacks = threads || wantsKernelStack, kernelStacks || th.polled.KernelStack != nil
			cause := report.Gap{Source: "stacks"}
			switch {
			case th.StackError == "" || th.TID == 0:
				continue
			case len(th.looks) > 0:
				cause.Reason, cause.Remedy = "it ends early", "if the stack is not smashed, build with -fasynchronous-unwind-tables"
			case t.isSelf() && th.running && th.Goroutine != 0: // the capture itself
				continue
			default:
				cause.Reason, cause.Remedy = t.whyNoStack(th)
			}
			if counts[cause]++; counts[cause] == 1 && cause.Remedy != "" {
				causes, first[cause] = append(causes, cause), th.TID
			}
		}
	}
	for _, cause := range causes {
		who := fmt.Sprintf("tid %d", first[cause])
		if counts[cause] > 1 {
			who += fmt.Sprintf(" and %d more", counts[cause]-1)
		}
		cause.Reason = "stack of " + who + ": " + cause.Reason
		all = append(all, cause)
	}
	if sample.Cut {
		all = append(all, report.Gap{
			Source: "threads", Reason: "the tree has more than 4,096 processes or 65,536 threads; the rest is left out", Remedy: "watch a smaller part of it",
		})
	}
	if threads && !kernelStacks {
		all = append(all, KernelStackGap())
	}
	return all
}

func (t *target) exitedUnexpectedly() bool {
	return t.opts.Crash == nil && t.memory != nil && !slices.ContainsFunc(t.threads, func(th thread) bool { return !t.hasExited(&th) })
}

// KernelStackGap explains why /proc shows no kernel stacks.
func KernelStackGap() report.Gap {
	if _, err := os.Stat("/proc/self/stack"); err != nil {
		return report.Gap{Source: "kernel_stack", Reason: "this kernel has no /proc/PID/stack", Remedy: "use a kernel with CONFIG_STACKTRACE, outside gVisor"}
	}
	return report.Gap{Source: "kernel_stack", Reason: "/proc/PID/stack needs CAP_SYS_ADMIN", Remedy: KernelStackRemedy}
}
