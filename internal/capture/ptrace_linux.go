package capture

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/procpoll"
)

// byPtrace holds threads with PTRACE_SEIZE, which sends no signal: should the
// watchdog die, they simply run on. It never calls wait, which could reap the
// command; a stop shows in that the registers can be read.
func (t *target) byPtrace(ctx context.Context, threads []*thread, visit visit) {
	onTracerThread(func() (clean bool) {
		var pending []*thread
		for _, th := range threads {
			if err := unix.PtraceSeize(th.TID); errors.Is(err, unix.ESRCH) {
				continue
			} else if err != nil {
				t.ptraceErr = err
				break
			}
			_ = unix.PtraceInterrupt(th.TID)
			pending = append(pending, th)
		}
		held := map[*thread]unwind.Regs{}
		soon(ctx, func() bool {
			pending = slices.DeleteFunc(pending, func(th *thread) bool {
				words, err := registers(th.TID)
				if err == nil {
					held[th] = unwind.FromKernel(words)
				}
				return err == nil
			})
			return !slices.ContainsFunc(pending, func(th *thread) bool { return !t.hasExited(th) })
		})
		for _, th := range pending {
			th.refusal = errNoAnswer
		}
		clean = memory.Guard(func() { visit(RoutePtrace, held) }) == nil && len(pending) == 0
		for th := range held {
			clean = detach(th.TID) == nil && clean
		}
		return clean
	})
}

// onTracerThread runs trace on one thread, as ptrace demands. Unless trace has
// detached from everything, the thread then exits, which detaches from the rest.
func onTracerThread(trace func() (clean bool)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // Go never ends the main thread
			onTracerThread(trace)
		} else if !trace() {
			return
		}
		runtime.UnlockOSThread()
	}()
	<-done
}

func ptrace(request, tid int, addr uintptr, data unsafe.Pointer) error {
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func registers(tid int) ([]uint64, error) {
	const generalRegisters = 1 // NT_PRSTATUS
	words := make([]uint64, 34)
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&words[0]))}
	vector.SetLen(8 * len(words))
	err := ptrace(unix.PTRACE_GETREGSET, tid, generalRegisters, unsafe.Pointer(&vector))
	return words[:vector.Len/8], err
}

// detach hands back the signal for which the thread stopped, if it was for one.
func detach(tid int) error {
	var info unix.Siginfo
	signal := 0
	if ptrace(unix.PTRACE_GETSIGINFO, tid, 0, unsafe.Pointer(&info)) == nil && info.Code>>8 != unix.PTRACE_EVENT_STOP {
		signal = int(info.Signo)
	}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signal), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// callerWaitsForIt reports whether the target is a child of this process that
// is being waited for, as by exec.Cmd.Wait, which would take a ptrace stop for its end.
func (t *target) callerWaitsForIt() bool {
	if t.opts.Mode != Gentle || t.polled.PPID != os.Getpid() {
		return false
	}
	for _, p := range (procpoll.Tree{Root: os.Getpid()}).Take(nil).Processes {
		if p.PID == os.Getpid() {
			return slices.ContainsFunc(p.Threads, func(th procpoll.Thread) bool { return th.Syscall.Name == "waitid" || th.Syscall.Name == "wait4" })
		}
	}
	return false
}
