package capture

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

var (
	errNoShim = errors.New("the shim is not loaded, or the program has taken SIGALRM")
	errMasked = errors.New("it masks SIGALRM, or is stopped")
	errMute   = errors.New("it did not answer the shim's SIGALRM")
)

// byShim holds threads in the shim's handler. Where the process's memory may
// not be read, the shim's own backtrace is all there is, and goes to record.
func (t *target) byShim(ctx context.Context, threads []*thread, visit visit, record func(*thread, look)) {
	pid, listener := t.polled.PID, t.opts.Shim
	want, patience := shim.Want(0), answerTime
	if t.unreadable != nil {
		want = shim.Backtrace | shim.Maps
	}
	if t.isSelf() { // a held thread may hold up the garbage collector, and so us
		want, patience = shim.Brief, 100*time.Millisecond
	}
	loaded := t.space == nil || slices.ContainsFunc(t.space.Mappings(), func(m module.Mapping) bool { return shim.IsObject(m.Path) })
	tids := map[int]int{}
	for _, th := range threads {
		switch status := procfile.ReadStatus(t.taskDir(th)); {
		case !t.isSelf() && (!loaded || !shim.Holds(status)):
			th.refusal = errNoShim
		case !shim.Answers(status):
			th.refusal = errMasked
		default:
			tids[th.TID], th.refusal = th.inner, errMute
		}
	}
	if len(tids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience+time.Duration(len(tids))*100*time.Microsecond)
	defer cancel()
	dump := listener.Ask(ctx, pid, tids, want)
	if t.space == nil && len(dump.Maps) > 0 {
		t.useMaps(dumpedMaps(dump))
	}

	held := map[*thread]unwind.Regs{}
	for _, th := range threads {
		switch answer := dump.Threads[th.inner]; {
		case answer == nil || answer.Registers == nil || t.space == nil:
		case t.unreadable != nil:
			record(th, dumpedLook(answer))
		default:
			held[th] = unwind.FromSignalContext(answer.Registers)
		}
	}
	visit(RouteShim, held)
	for _, th := range threads {
		if _, asked := tids[th.TID]; !asked {
			continue
		}
		if _, answered := held[th]; t.isSelf() || answered && th.running && t.opts.Crash == nil {
			listener.Release(pid, th.TID)
		} else {
			t.parked = append(t.parked, th.TID)
		}
	}
}

func (t *target) releaseParked() {
	if len(t.parked) > 0 && shim.Holds(procfile.ReadStatus(t.dir)) {
		for _, tid := range t.parked {
			t.opts.Shim.Release(t.polled.PID, tid)
		}
	}
	t.parked = nil
}

// readCrash takes the stack of the thread that is about to die, if it is in this process.
func (t *target) readCrash(mem *memory.Cache) *thread {
	crash := t.opts.Crash
	if crash == nil || crash.PID != t.polled.PID {
		return nil
	}
	i := slices.IndexFunc(t.threads, func(th thread) bool { return th.inner == crash.InnerTID })
	if i < 0 {
		return nil
	}
	th, regs := &t.threads[i], unwind.FromSignalContext(crash.Registers)
	// What /proc shows is the shim's doing.
	th.State, th.Syscall, th.Wchan, th.KernelStack, th.Wait, th.looks = "R", "running", "", nil, nil, nil
	if t.unreadable == nil {
		th.looks = []look{t.unwind(th, mem, RouteShim, regs)}
	}
	t.process.Death = &report.Death{Signal: unix.SignalName(unix.Signal(crash.Fault.Signal)), TID: th.TID, Cause: t.cause(*crash.Fault, regs.SP())}
	return th
}

func (t *target) cause(fault shim.Fault, sp uint64) string {
	const page, largestFrame, byKernel = 4096, 1 << 16, 0x80
	var m module.Mapping
	if t.space != nil {
		m, _ = t.space.Find(fault.Address)
	}
	switch signal := unix.Signal(fault.Signal); {
	case fault.Code <= 0 && signal == unix.SIGABRT:
		return "abort"
	case fault.Code <= 0:
		return "the signal was sent, not caused by an instruction"
	case signal == unix.SIGFPE && fault.Code == 1:
		return "integer division by zero"
	case signal == unix.SIGFPE:
		return "arithmetic fault"
	case signal == unix.SIGILL:
		return "illegal instruction"
	case fault.Code == byKernel:
		return "invalid address or misaligned access"
	case fault.Address < page:
		return fmt.Sprintf("null pointer access at %#x", fault.Address)
	case signal == unix.SIGSEGV && fault.Address+page >= sp && fault.Address < sp+largestFrame && (m.Perms == "" || m.Perms[0] == '-') && !t.hasRoomBelow(sp):
		return "stack overflow"
	}
	return fmt.Sprintf("invalid access at %#x", fault.Address)
}

// hasRoomBelow tells an overrun past the top of a stack from an overflow of its bottom.
func (t *target) hasRoomBelow(sp uint64) bool {
	if t.space == nil {
		return true
	}
	m, ok := t.space.Find(sp - 4096)
	return ok && m.Perms[0] == 'r'
}

func releaseCrash(targets []*target, opts Options) {
	tid := opts.Crash.InnerTID
	for _, t := range targets {
		if t.polled.PID == opts.Crash.PID && t.process.Death != nil {
			tid = t.process.Death.TID
		}
	}
	opts.Shim.Release(opts.Crash.PID, tid)
}
