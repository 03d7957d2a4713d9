package capture

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/report"
)

// The burst of looks at the threads that keep running.
const (
	burstLooks   = 10
	burstPause   = 12 * time.Millisecond
	burstTime    = 250 * time.Millisecond
	burstThreads = 64
	burstLoad    = 0.2
)

// answerTime is how long a thread has to stop or to answer.
const answerTime = 600 * time.Millisecond

var errNoAnswer = errors.New("it did not leave the kernel in time")

// A visit is called with the registers of threads while they are held.
type visit func(by string, held map[*thread]unwind.Regs)

// hold takes the stacks that read could not take, or only guess.
func (t *target) hold(ctx context.Context) {
	own := 0
	if t.isSelf() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		own = unix.Gettid()
	}
	mem := memory.NewCache(t.memory)
	var wanted []*thread
	for i := range t.threads {
		th := &t.threads[i]
		if t.hasCrashed(th) && t.process.Death == nil {
			t.readCrash(th, mem)
		}
		if t.hasCrashed(th) || th.TID == own || th.State == "Z" {
			continue
		}
		if !t.allows(RouteProc) {
			th.looks = nil
		}
		improvable := len(th.looks) > 0 && th.looks[0].by == RouteProc && !th.looks[0].exact() && t.mayImprove(th)
		if len(th.looks) == 0 || improvable {
			wanted = append(wanted, th)
		}
	}
	t.lookAt(ctx, wanted, mem, func(th *thread, l look) {
		if len(th.looks) == 0 || l.err == nil || len(l.frames) > len(th.looks[0].frames) {
			th.looks = []look{l}
		}
	})
	if t.opts.Burst && t.unreadable == nil && !t.isSelf() {
		t.burst(ctx, mem)
	}
}

func (t *target) allows(route string) bool { return t.opts.Route == "" || t.opts.Route == route }

// isEnding reports whether the process is about to be ended, and so may be signalled.
func (t *target) isEnding() bool { return t.opts.Mode == Final && t.polled.PID != t.opts.Spared }

// mayImprove reports whether a sleeping thread may be held for its other registers.
func (t *target) mayImprove(th *thread) bool {
	if t.opts.Route == RouteProc || t.isSelf() {
		return false
	}
	if t.isEnding() {
		return true
	}
	return ignoresStop(th)
}

// ignoresStop reports whether a sleeping thread would go back to sleep after a stop, none the wiser.
func ignoresStop(th *thread) bool {
	// The kernel restarts these after a stop. Others, epoll_wait above all, would fail with EINTR.
	switch th.Syscall {
	case "futex", "nanosleep", "clock_nanosleep", "restart_syscall", "pause", "wait4", "waitid", "poll", "ppoll", "select", "pselect6":
		return true
	}
	return th.Wait != nil && slices.Contains([]report.WaitKind{report.WaitPipeRead, report.WaitFileLock}, th.Wait.Kind)
}

func (t *target) burst(ctx context.Context, mem *memory.Cache) {
	var busy []*thread
	for i := range t.threads {
		th := &t.threads[i]
		isBusy := th.State == "R" || th.Activity.Load >= burstLoad || t.wakesInGPUCall(th)
		if isBusy && len(th.looks) > 0 && len(busy) < burstThreads {
			busy = append(busy, th)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, burstTime)
	defer cancel()
	keep := func(th *thread, l look) {
		if len(l.frames) == 0 {
			return
		}
		if _, mapped := t.space.Find(l.frames[0].PC); mapped { // else it has called exec or dlopen since its maps were read
			th.looks = append(th.looks, l)
		}
	}
	for round := 1; round < burstLooks && len(busy) > 0; round++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(burstPause):
		}
		busy = append(busy, t.newHosts(busy)...)
		var running []*thread
		for _, th := range busy {
			if l, asleep := t.lookAtSleeper(th, mem); asleep && t.allows(RouteProc) {
				keep(th, l)
			} else if th.running {
				running = append(running, th)
			}
		}
		t.lookAt(ctx, running, mem, keep)
	}
}

// lookAt tries each route that is allowed on the threads that the earlier ones did not reach.
func (t *target) lookAt(ctx context.Context, threads []*thread, mem *memory.Cache, keep func(*thread, look)) {
	reached := map[*thread]bool{}
	record := func(th *thread, l look) {
		reached[th], th.refusal = true, nil
		keep(th, l)
	}
	visit := func(by string, held map[*thread]unwind.Regs) {
		// Python's frames must be of the same moment as the native ones.
		if t.python != nil && len(held) > 0 {
			if again, err := cpython.Read(t.space, mem); err == nil && again != nil {
				if t.python = again; t.opts.Locals {
					again.ReadLocals(mem, nil)
				}
			}
		}
		for th, regs := range held {
			record(th, t.unwind(th, mem, by, regs))
		}
	}
	rest := func() []*thread {
		return slices.DeleteFunc(slices.Clone(threads), func(th *thread) bool {
			return reached[th] || th.State == "D" || errors.Is(th.refusal, errNoAnswer)
		})
	}
	isNeeded := func(route string) bool { return t.allows(route) && len(rest()) > 0 && ctx.Err() == nil }
	reachable := t.unreadable == nil && !t.isSelf()
	if isNeeded(RoutePtrace) && reachable && t.ptraceErr == nil {
		t.byPtrace(ctx, slices.DeleteFunc(rest(), t.callerMayWaitFor), visit)
	}
	if isNeeded(RouteShim) && t.mayAskShim() {
		t.byShim(ctx, rest(), visit, record)
	}
	if isNeeded(RouteProc) && reachable {
		// A stop gives only the two registers that a sleeping thread has given already.
		if running := slices.DeleteFunc(rest(), func(th *thread) bool { return !th.running }); t.mayStop(running) {
			t.byStop(ctx, running, visit)
		}
	}
}

func (t *target) mayAskShim() bool {
	if t.isSelf() {
		return t.opts.Shim != nil && t.opts.OwnShim
	}
	return t.opts.Shim != nil && t.isEnding()
}

// soon calls done with rising pauses until it holds, and reports whether it did in time.
func soon(ctx context.Context, done func() bool) bool {
	deadline := time.Now().Add(answerTime)
	for pause := 20 * time.Microsecond; !done(); pause = min(2*pause, 5*time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		nap := unix.NsecToTimespec(int64(pause)) // time.Sleep would round up to a millisecond
		_ = unix.Nanosleep(&nap, nil)
	}
	return true
}
