package capture

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
)

// byPtrace holds threads with PTRACE_SEIZE, which sends no signal: should the
// watchdog die, they simply run on. It never calls wait, which could reap the
// command; a stop shows in that the registers can be read.
func (t *target) byPtrace(ctx context.Context, threads []*thread, visit visit) {
	if len(threads) == 0 {
		return
	}
	seized, visited := make(chan map[*thread]unwind.Regs), make(chan struct{})
	detached := onTracerThread(func() (clean bool) {
		held, all := t.seize(ctx, threads)
		tids := make([]int, 0, len(held))
		for th := range held {
			tids = append(tids, th.TID)
		}
		seized <- held
		select {
		case <-visited:
		case <-time.After(longestHold):
		}
		for _, tid := range tids {
			all = detach(tid) == nil && all
		}
		return all
	})
	defer func() {
		close(visited)
		<-detached
	}()
	visit(RoutePtrace, <-seized)
}

// seize returns the registers of the threads that have stopped, and whether no other was seized.
func (t *target) seize(ctx context.Context, threads []*thread) (held map[*thread]unwind.Regs, all bool) {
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
	held = map[*thread]unwind.Regs{}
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
	return held, len(pending) == 0
}

// onTracerThread starts trace on one thread, as ptrace demands. Unless trace has
// detached from everything, the thread then exits, which detaches from the rest.
func onTracerThread(trace func() (clean bool)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() { // Go never ends the main thread
			<-onTracerThread(trace)
		} else if !trace() {
			return
		}
		runtime.UnlockOSThread()
	}()
	return done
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

// callerMayWaitFor reports whether the thread is the first of a child of this process. A wait
// for that child, which exec.Cmd.Wait may begin at any moment, would take a ptrace stop for its end.
func (t *target) callerMayWaitFor(th *thread) bool {
	return t.opts.CallerWaits && th.TID == t.polled.PID && t.polled.PPID == os.Getpid()
}
