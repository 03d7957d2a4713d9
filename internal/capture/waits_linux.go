package capture

import (
	"context"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/waits"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// waitsProcess returns a new reader of the target's waits. Keep it for a series of reads, as it remembers sockets and names.
func (t *target) waitsProcess(mem *memory.Cache) *waits.Process {
	return &waits.Process{PID: t.polled.PID, Space: t.space, Memory: mem, Outer: t.outer}
}

func (t *target) readWaits(ctx context.Context, scene *waits.Scene, mem *memory.Cache) {
	p := t.waitsProcess(mem)
	// Only a futex needs names to be told apart, and only those of its innermost calls.
	var stacks stackSet
	index := make([]int, len(t.threads))
	for i := range t.threads {
		th := &t.threads[i]
		if t.python != nil && th.inner == t.python.GILHolder {
			th.HoldsGIL, p.GILHolder = true, th.TID
		}
		var innermost []unwind.Frame
		mayBeFutex := th.Syscall == "futex" || th.Syscall == "restart_syscall"
		if mayBeFutex && len(th.looks) > 0 {
			innermost = th.looks[0].frames[:min(len(th.looks[0].frames), 8)]
		}
		index[i] = stacks.add(t.space, innermost)
	}
	if t.python != nil {
		p.GILStart, p.GILEnd = t.python.GILStart, t.python.GILEnd
	}
	names := symbolize.New(symbolize.Options{NoLines: true}).Stacks(ctx, stacks.list)
	mem.Reset()
	for i := range t.threads {
		if ctx.Err() != nil {
			t.gap("waits", "there was no time to read what every thread waits for", "watch a smaller part of the tree")
			return
		}
		if th := &t.threads[i]; th.State != "R" {
			th.Wait = scene.Of(p, &th.polled, names[index[i]])
		}
	}
}

// confirmWaits runs after every process was read. Threads that have not run
// since the sample were all in their waits at once, which is what proves a cycle.
func (t *target) confirmWaits() {
	for i := range t.threads {
		th := &t.threads[i]
		if th.Wait == nil || !th.Wait.Confirmed {
			continue
		}
		// A pipe to itself is how a signal handler wakes a loop.
		if t.maySignalItself && slices.Contains(th.Wait.Processes, t.polled.PID) {
			th.Wait.Confirmed = false
			continue
		}
		now, _ := t.syscall(th)
		text, _ := procfile.Read(t.taskDir(th) + "/schedstat")
		account, exact := procfile.ParseSchedstat(text)
		if !exact {
			account.Runs = procfile.ReadStatus(t.taskDir(th)).Switches
		}
		th.Wait.Confirmed = th.State == "S" && now.PC != 0 && now.Args == th.polled.Syscall.Args && account.Runs == th.polled.Runs
	}
}

// findReleasers looks for the threads that refer to a resource which names no owner. It runs once every thread has a stack.
func (t *target) findReleasers(ctx context.Context, scene *waits.Scene) {
	if t.unreadable != nil || t.space == nil {
		return
	}
	threads := make([]waits.Thread, 0, len(t.threads))
	for i := range t.threads {
		// The waits of Go's threads are its scheduler's, and those of its goroutines its reader's to explain.
		if th := &t.threads[i]; len(th.looks) > 0 && len(t.goroutines) == 0 {
			l := th.looks[0]
			threads = append(threads, waits.Thread{Thread: th.Thread, Frames: l.frames, Registers: l.regs.Known()})
		}
	}
	scene.FindReleasers(ctx, t.waitsProcess(memory.NewCache(t.memory)), threads)
}
