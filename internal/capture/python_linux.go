package capture

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/capture/waits"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/system/clock"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// lastingWait is how long a thread has not run when its wait counts as more than a passing one.
const lastingWait = report.Seconds(0.1)

// pythonOf returns the Python side of a thread, or nil.
func (t *target) pythonOf(th *thread) *cpython.Thread {
	if t.python == nil {
		return nil
	}
	return t.python.Threads[th.inner]
}

// readPythonWaits replaces the kernel's account of a wait where Python's objects give a better one.
func (t *target) readPythonWaits(scene *waits.Scene, mem *memory.Cache) {
	process := t.waitsProcess(mem)
	forked, _ := procfile.Forked(t.polled.PID)
	host := cpython.Host{
		Threads: map[int]cpython.HostThread{}, Forked: forked, OwnPIDs: t.outer == nil, Now: clock.Monotonic(),
		Descriptor: func(fd int, writing bool) *report.Wait { return scene.OfDescriptor(process, fd, writing) },
		Peers:      func(fd int) []int { return scene.Peers(process, fd) },
	}
	for i := range t.threads {
		th := &t.threads[i]
		seen := cpython.HostThread{TID: th.TID, Wait: th.Wait, Still: th.Activity.Still >= lastingWait}
		resumed := th.Syscall == "restart_syscall" && th.Wait != nil && th.Wait.Kind != report.WaitSleep
		if th.Syscall == "futex" || resumed {
			seen.Futex = th.polled.Syscall.Args[0]
		}
		if th.Wait != nil && th.Wait.Kind == report.WaitSocket {
			seen.Peers = scene.PeersOfThread(process, th.TID)
		}
		host.Threads[th.inner] = seen
	}
	t.pythonWaits = t.python.ReadWaits(mem, host)
	if err := t.pythonWaits.Err; err != nil {
		t.gap("python", err.Error(), "reproduce the hang with fewer threads and tasks")
	}
	for i := range t.threads {
		if wait := t.pythonWaits.Threads[t.threads[i].inner]; wait != nil {
			t.threads[i].Wait = wait
		}
	}
	if t.opts.Locals {
		t.python.ReadLocals(mem, t.pythonWaits.Tasks)
	}
}

// addTasks adds a thread for each suspended asyncio task.
func (t *target) addTasks() {
	if t.pythonWaits == nil {
		return
	}
	for _, task := range t.pythonWaits.Tasks {
		t.addParked(report.Thread{Name: task.Stack.Name, Task: task.Number, Wait: task.Wait}, look{by: RouteProc, python: task.Stack})
	}
}

// linkSharedLocks gives each wait for a lock of multiprocessing its holder, which may be in another process.
func linkSharedLocks(targets []*target) {
	// Each such lock is a file of its own, which the processes may map at different addresses.
	type file struct {
		device string
		inode  uint64
	}
	fileAt := func(t *target, addr uint64) file {
		m, _ := t.space.Find(addr)
		return file{m.Dev, m.Inode}
	}
	holders := map[file]int{}
	for _, t := range targets {
		if t.pythonWaits == nil {
			continue
		}
		for addr, tid := range t.pythonWaits.HeldSemaphores {
			holders[fileAt(t, addr)] = tid
		}
	}
	delete(holders, file{})
	for _, t := range targets {
		if t.pythonWaits == nil {
			continue
		}
		for addr, waiters := range t.pythonWaits.AwaitedSemaphores {
			for _, wait := range waiters {
				if wait.Holder = holders[fileAt(t, addr)]; wait.Holder == 0 && wait.Kind == report.WaitLock {
					wait.Detail = "nobody is seen to hold it, and a process that is killed never releases it"
				}
			}
		}
	}
}
