package capture

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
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
		status := procfile.ReadStatus(t.taskDir(th))
		switch listens := loaded && shim.Holds(status); {
		case !listens && !t.isSelf():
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
		_, answered := held[th]
		runsOn := answered && th.running && t.opts.Crash == nil
		if runsOn || t.isSelf() {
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
