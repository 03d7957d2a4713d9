package capture

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// stopping keeps one target from continuing an ancestor that another needs stopped.
var stopping sync.Mutex

// byStop holds running threads with SIGSTOP, after which /proc shows where they are.
func (t *target) byStop(ctx context.Context, threads []*thread, visit visit) {
	if len(threads) == 0 {
		return
	}
	stopping.Lock()
	defer stopping.Unlock()
	// Parents stop first and go on last, so that none sees its child stopped.
	for _, pid := range t.lineage() {
		if stat, _ := procfile.ReadStat(pid); stat.State != 'T' && unix.Kill(pid, unix.SIGSTOP) == nil {
			defer func() { _ = unix.Kill(pid, unix.SIGCONT) }()
		}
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
