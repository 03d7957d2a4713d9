package capture

import (
	"bytes"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/clock"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// readTimers notes whether a timer of the process's own may yet end one of its waits.
// The check for --fail-on-deadlock must leave the result to any such timer. In a report,
// one that can only kill the process does not make its deadlock less of one.
func (t *target) readTimers(mem *memory.Cache) {
	matters := t.opts.Mode == Unnoticed || t.process.HandlesSignals
	t.process.TimerPending = matters && t.opts.Crash == nil && t.pendingTimer(mem)
}

func (t *target) pendingTimer(mem *memory.Cache) bool {
	// This file does not say whether a timer is running, only that it exists.
	if timers, _ := procfile.Read(t.dir + "/timers"); bytes.Contains(timers, []byte("notify: signal")) {
		return true
	}
	for _, m := range t.space.Modules(shim.IsObject) {
		if record, _, ok := m.Symbol("hangwatch_timer"); ok {
			return t.recordsTimer(mem, record)
		}
	}
	return t.opts.Mode == Unnoticed && t.canSetAlarm()
}

// recordsTimer reads what cshim/preload/timer.h has noted.
func (t *target) recordsTimer(mem *memory.Cache, record uint64) bool {
	const anyProcess, neverEnds = 0, ^uint64(0)
	const underWay = time.Second // the signal of a timer that has just ended may not have arrived
	pid, _ := mem.Uint64(record)
	end, _ := mem.Uint64(record + 8)
	if end == 0 {
		return false
	}
	if pid != anyProcess && !slices.ContainsFunc(t.threads, func(th thread) bool { return uint64(th.inner) == pid }) {
		return false
	}
	return end == neverEnds || clock.Monotonic() < time.Duration(end)*time.Millisecond+underWay
}

// canSetAlarm is all that can be told without the shim: whether the program has, or imports, a function that sets one.
func (t *target) canSetAlarm() bool {
	exe := t.space.Executable()
	if exe == nil || exe.IsGo() { // Go's runtime has a setitimer for its profiler
		return false
	}
	imports, _ := exe.File.Raw(".dynstr")
	return slices.ContainsFunc([]string{"alarm", "setitimer"}, func(name string) bool {
		_, _, defined := exe.Symbol(name)
		return defined || bytes.Contains(imports, []byte(name+"\x00"))
	})
}
