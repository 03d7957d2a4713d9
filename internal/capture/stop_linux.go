package capture

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// stops counts who needs each process stopped, so that one target does not continue
// an ancestor that another still needs. Nothing that can block is done under its lock.
var stops struct {
	sync.Mutex
	users map[int]int // by pid
	// continued counts the processes that were let go.
	continued atomic.Uint64
}

// stop stops a process, unless someone else has, and reports whether it must be passed to resume.
func stop(pid int) bool {
	for {
		continued := stops.continued.Load()
		stat, _ := procfile.ReadStat(pid)
		stops.Lock()
		switch {
		case stops.users[pid] > 0 || stat.State != 'T':
			defer stops.Unlock()
			if stops.users == nil {
				stops.users = map[int]int{}
			}
			stops.users[pid]++
			_ = unix.Kill(pid, unix.SIGSTOP)
			return true
		case stops.continued.Load() == continued: // else the stop that was seen may have been ours
			stops.Unlock()
			return false
		}
		stops.Unlock()
	}
}

func resume(pid int) {
	stops.Lock()
	defer stops.Unlock()
	if stops.users[pid]--; stops.users[pid] == 0 {
		delete(stops.users, pid)
		_ = unix.Kill(pid, unix.SIGCONT)
		stops.continued.Add(1)
	}
}

// stopFor stops a process until release is called. It goes on after limit even so, as the caller may get stuck.
func stopFor(pid int, limit time.Duration) (release func()) {
	if !stop(pid) {
		return func() {}
	}
	once := sync.OnceFunc(func() { resume(pid) })
	timer := time.AfterFunc(limit, once)
	return func() {
		timer.Stop()
		once()
	}
}

// mayStop reports whether the process may get SIGSTOP for the stacks of these running threads.
func (t *target) mayStop(running []*thread) bool {
	if t.isEnding() {
		return t.opts.Crash == nil
	}
	if !slices.ContainsFunc(running, t.callerMayWaitFor) {
		return false
	}
	// Go's runtime makes every interrupted call again.
	return len(t.goroutines) > 0 || !slices.ContainsFunc(t.threads, failsAfterStop)
}

// failsAfterStop reports whether the thread sleeps in a call that a stop would end with EINTR.
func failsAfterStop(th thread) bool {
	switch th.Syscall {
	case "epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semop", "semtimedop", "io_getevents", "io_uring_enter":
		return true
	}
	return false
}

// byStop holds running threads with SIGSTOP, after which /proc shows where they are.
func (t *target) byStop(ctx context.Context, threads []*thread, visit visit) {
	if len(threads) == 0 {
		return
	}
	// Parents stop first and go on last, so that none sees its child stopped.
	for _, pid := range t.lineage() {
		defer stopFor(pid, longestHold)()
	}
	held := map[*thread]unwind.Regs{}
	soon(ctx, func() bool {
		threads = slices.DeleteFunc(threads, func(th *thread) bool {
			if procfile.ReadStatus(t.taskDir(th)).State != 'T' {
				return t.hasExited(th)
			}
			call, _ := t.syscall(th)
			if call.PC != 0 {
				held[th] = unwind.FromSyscall(call.SP, call.PC).WithArguments(call.Args[:])
			}
			return call.PC != 0
		})
		return len(threads) == 0
	})
	for _, th := range threads {
		th.refusal = errNoAnswer
	}
	visit(RouteProc, held)
}

// lineage returns the target's ancestors in the tree, oldest first, and then the target.
func (t *target) lineage() []int {
	line, wanted := []int{}, t.polled.PID
	for _, p := range slices.Backward(t.sample.Processes) {
		if p.PID == wanted && p.PID != os.Getpid() && p.PID != t.opts.Spared {
			line, wanted = append(line, p.PID), p.PPID
		}
	}
	slices.Reverse(line)
	return line
}

func (t *target) hasExited(th *thread) bool {
	text, err := procfile.Read(t.taskDir(th) + "/status")
	state := procfile.ParseStatus(text).State
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH) || state == 'Z' || state == 'X'
}
