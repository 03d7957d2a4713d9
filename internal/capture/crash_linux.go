package capture

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// A Crashed is the raw evidence on a process that has crashed. Most crashes are
// meant, and never reported, so names and lines are looked up only on request.
type Crashed struct {
	target *target
	files  map[string]os.FileInfo
}

// TakeCrash reads the sample's one process, which waits in the shim as opts.Crash
// says, and lets it die. It returns nil if the process has gone already.
func TakeCrash(ctx context.Context, modules *module.Set, sample *procpoll.Sample, opts Options) *Crashed {
	targets, _ := gather(ctx, modules, sample, &opts)
	defer closeAll(targets)
	if len(targets) == 0 || targets[0].process.Death == nil {
		opts.Shim.Release(opts.Crash.PID, opts.Crash.InnerTID)
		return nil
	}
	files, _ := stall.Within(grace, targets[0].codeFiles)
	opts.Shim.Release(opts.Crash.PID, targets[0].process.Death.TID)
	return &Crashed{target: targets[0], files: files}
}

// PID returns the id that the process had.
func (c *Crashed) PID() int { return c.target.polled.PID }

// InGoogleTest reports whether a thread was inside the body of a GoogleTest test.
func (c *Crashed) InGoogleTest() bool {
	t := c.target
	if t.space == nil {
		return false
	}
	isTestBody := func(f unwind.Frame) bool {
		m, err := t.space.Module(f.PC)
		if err != nil || strings.Contains(m.Path, "/libc.so") {
			return false
		}
		return strings.Contains(m.Function(f.PC-1-m.Bias).Name, "_Test8TestBodyEv")
	}
	var frames []unwind.Frame
	for _, th := range t.threads {
		if len(th.looks) > 0 {
			frames = append(frames, th.looks[0].frames...)
		}
	}
	found, _ := stall.Within(grace, func() bool {
		defer t.space.Hold()()
		return slices.ContainsFunc(frames, isTestBody)
	})
	return found
}

// Describe returns the process with names and lines. It may be called once.
func (c *Crashed) Describe(ctx context.Context) (report.Process, []report.Gap) {
	t, targets := c.target, []*target{c.target}
	symbolGaps := describe(ctx, targets, Final)
	c.forgetOverwritten()
	return t.process, append(gaps(targets, t.sample), symbolGaps...)
}

// codeFiles returns the files that hold the process's code, by path.
func (t *target) codeFiles() map[string]os.FileInfo {
	files := map[string]os.FileInfo{}
	for _, m := range t.process.Maps {
		if info, err := os.Stat(m.Path); err == nil {
			files[m.Path] = info
		}
	}
	return files
}

// forgetOverwritten drops the names that came from a file which has been changed in place since the crash.
func (c *Crashed) forgetOverwritten() {
	t := c.target
	now, _ := stall.Within(grace, t.codeFiles)
	for path, before := range c.files {
		after, exists := now[path]
		if !exists || !os.SameFile(before, after) || before.ModTime().Equal(after.ModTime()) {
			continue
		}
		t.gap("symbols", path+" was overwritten after the crash", "remove a program before copying another to its path")
		for _, th := range t.process.Threads {
			for i, f := range th.Frames {
				if f.Module == path {
					th.Frames[i] = report.Frame{PC: f.PC, Module: f.Module, Offset: f.Offset}
				}
			}
		}
	}
}

// hasCrashed reports whether the thread is the one that waits to die.
func (t *target) hasCrashed(th *thread) bool {
	return t.opts.Crash != nil && th.inner == t.opts.Crash.InnerTID
}

// readCrash takes the stack of the thread that is about to die.
func (t *target) readCrash(th *thread, mem *memory.Cache) {
	crash := t.opts.Crash
	regs := unwind.FromSignalContext(crash.Registers)
	// What /proc shows is the shim's doing.
	th.State, th.Syscall, th.Wchan, th.KernelStack, th.Wait, th.looks = "R", "running", "", nil, nil, nil
	if t.unreadable == nil {
		th.looks = []look{t.unwind(th, mem, RouteShim, regs)}
	}
	t.process.Death = &report.Death{Signal: unix.SignalName(unix.Signal(crash.Fault.Signal)), TID: th.TID, Cause: t.cause(*crash.Fault, regs.SP())}
}

func (t *target) cause(fault shim.Fault, sp uint64) string {
	const page, largestFrame, byKernel = 4096, 1 << 16, 0x80
	var m module.Mapping
	if t.space != nil {
		m, _ = t.space.Find(fault.Address)
	}
	nearSP := fault.Address+page >= sp && fault.Address < sp+largestFrame
	inaccessible := m.Perms == "" || m.Perms[0] == '-'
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
	case signal == unix.SIGSEGV && nearSP && inaccessible && !t.hasRoomBelow(sp):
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
