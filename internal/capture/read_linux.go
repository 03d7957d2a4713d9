package capture

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/capture/waits"
	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/internal/lang/mpi"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/rank"
)

// maxArgv bounds the bytes of a command line that a report keeps.
const maxArgv = 16 << 10

// read takes all that the process cannot notice.
func (t *target) read(ctx context.Context, modules *module.Set, scene *waits.Scene) {
	t.modules = modules
	t.readIdentity()
	maps, err := procfile.Read(t.dir + "/maps")
	if t.unreadable = errors.Join(err, t.memory.open()); err != nil {
		return
	}
	t.useMaps(module.ParseMaps(maps))
	defer t.space.Hold()()
	if t.unreadable != nil {
		return
	}
	if needsLines := t.opts.Mode != Unnoticed && t.opts.Crash == nil; needsLines && len(t.threads) >= manyThreads {
		go prepareLibc(ctx, t.space)
	}
	mem := memory.NewCache(t.memory)
	t.readRuntimes(mem)
	t.readTorch(mem)
	t.readUnflushed(mem)
	t.readTimers(mem)
	t.readSleepers(ctx)
	t.readWaits(ctx, scene, mem)
	t.readRuntimeWaits(scene, mem)
}

func (t *target) readIdentity() {
	if argv := procfile.Cmdline(t.living); len(argv) > 0 {
		t.process.Argv = firstBytes(argv, maxArgv)
	}
	if environ := procfile.Environ(t.living); !rank.IsLauncher(t.polled.Name) {
		// A rank that is not in the tree is missing only if it should be here.
		if t.process.Rank, t.worldSize = rank.Of(environ); rank.Spread(environ, t.worldSize) {
			t.worldSize = 0
		}
	}
	status := procfile.ReadStatus(t.dir)
	catches := func(signals ...unix.Signal) bool {
		return slices.ContainsFunc(signals, func(s unix.Signal) bool { return status.Caught.Has(int(s)) })
	}
	const firstRealTime = 34 // libc has the two before it
	ownsAlarm, catchesRealTime := catches(unix.SIGALRM) && !shim.Holds(status), status.Caught>>(firstRealTime-1) != 0
	t.process.HandlesSignals = ownsAlarm || catchesRealTime || catches(unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1, unix.SIGUSR2)
	t.process.IgnoresInterrupt = status.Ignored.Has(int(unix.SIGINT))
	t.process.BlockedSignals = t.blockedSignals(status.SharedPending)
	t.maySignalItself = catches(unix.SIGCHLD, unix.SIGIO, unix.SIGWINCH)
	if status.InnerID == 0 || t.dir == procfile.Dir(status.InnerID) {
		return
	}
	t.outer = map[int]int{}
	for i := range t.threads {
		th := &t.threads[i]
		th.inner = procfile.ReadStatus(t.taskDir(th)).InnerID
		t.outer[th.inner] = th.TID
	}
}

// blockedSignals names the pending requests to end that no thread will take.
func (t *target) blockedSignals(pending procfile.Signals) (names []string) {
	for i := 0; i < len(t.threads) && pending != 0; i++ {
		if th := &t.threads[i]; th.State != "Z" {
			pending &= procfile.ReadStatus(t.taskDir(th)).Blocked
		}
	}
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		if pending.Has(int(signal)) {
			names = append(names, unix.SignalName(signal))
		}
	}
	return names
}

// firstBytes cuts a command line at limit bytes.
func firstBytes(argv []string, limit int) []string {
	for i, word := range argv {
		if len(word) >= limit {
			return append(argv[:i:i], word[:limit])
		}
		limit -= len(word) + 1
	}
	return argv
}

func (t *target) useMaps(maps []module.Mapping) {
	if t.unreadable == nil {
		t.space = t.modules.Space(t.dir, maps, t.memory)
	} else {
		t.space = t.modules.Space("", maps, nil)
	}
	t.gpuCode, t.mpiCode = codeOf(maps, gpustack.RuntimeFile), codeOf(maps, mpi.IsLibrary)
	t.usesGPU = slices.ContainsFunc(maps, func(m module.Mapping) bool {
		return strings.HasPrefix(m.Path, "/dev/dri/") || strings.HasPrefix(m.Path, "/dev/nvidia") || m.Path == "/dev/kfd"
	})
	if t.opts.Mode != Unnoticed {
		t.process.Maps = t.space.Maps()
	}
}

// readSleepers unwinds the threads that are in the kernel, from the two registers that /proc shows.
func (t *target) readSleepers(ctx context.Context) {
	const threadsPerWorker = 64
	workers := min(len(t.threads)/threadsPerWorker+1, runtime.GOMAXPROCS(0), 8)
	var all sync.WaitGroup
	for chunk := range slices.Chunk(t.threads, len(t.threads)/workers+1) {
		all.Go(func() {
			mem, seen := memory.NewCache(t.memory), map[string]bool{}
			for i := 0; i < len(chunk) && ctx.Err() == nil; i++ {
				t.readSleeper(&chunk[i], mem, seen)
			}
		})
	}
	all.Wait()
}

func (t *target) readSleeper(th *thread, mem *memory.Cache, seen map[string]bool) {
	if t.hasCrashed(th) {
		t.readCrash(th, mem)
		return
	}
	if t.opts.Crash != nil && t.readFrozen(th, mem) {
		return
	}
	if call := th.polled.Syscall; call.PC != 0 {
		l := t.unwind(th, mem, RouteProc, unwind.FromSyscall(call.SP, call.PC).WithArguments(call.Args[:]))
		// A stack that changed under the read would not come out equal to a checked one.
		key := stackKey(l.frames)
		if seen[key] || t.stillAt(th, call.SP, call.PC) {
			th.looks, seen[key] = []look{l}, true
			return
		}
	}
	if l, ok := t.lookAtSleeper(th, mem); ok {
		th.looks = []look{l}
	}
}

// lookAtSleeper unwinds a thread from where it sleeps now, if it does.
func (t *target) lookAtSleeper(th *thread, mem *memory.Cache) (look, bool) {
	for range 3 {
		call, ok := t.syscall(th)
		if th.running = call.Running; !ok || call.PC == 0 {
			return look{}, false
		}
		l := t.unwind(th, mem, RouteProc, unwind.FromSyscall(call.SP, call.PC).WithArguments(call.Args[:]))
		if t.stillAt(th, call.SP, call.PC) {
			return l, true
		}
	}
	th.running = true
	return look{}, false
}

func (t *target) syscall(th *thread) (procfile.Syscall, bool) {
	text, _ := procfile.Read(t.taskDir(th) + "/syscall")
	return procfile.ParseSyscall(text)
}

func (t *target) stillAt(th *thread, sp, pc uint64) bool {
	now, _ := t.syscall(th)
	return now.SP == sp && now.PC == pc
}

func (t *target) unwind(th *thread, mem *memory.Cache, by string, regs unwind.Regs) look {
	mem.Reset()
	l := look{by: by, regs: regs}
	l.frames, l.err = unwind.Stack(t.space, mem, regs)
	l.callers = t.callersOf(mem, regs, l.frames)
	if t.python != nil {
		l.python = t.python.Threads[th.inner]
	}
	return l
}

// stackKey is equal for stacks that symbolize alike.
func stackKey(frames []unwind.Frame) string {
	key := make([]byte, 0, 9*len(frames))
	for _, f := range frames {
		key = binary.LittleEndian.AppendUint64(key, f.PC)
		flags := uint64(f.Omitted) << 2
		if f.Guessed {
			flags |= 1
		}
		if f.Return {
			flags |= 2
		}
		key = binary.AppendUvarint(key, flags)
	}
	return string(key)
}

// A stackSet lists stacks, each once.
type stackSet struct {
	list  []symbolize.Stack
	index map[spaceStack]int
}

type spaceStack struct {
	space *module.Space
	key   string
}

func (s *stackSet) add(space *module.Space, frames []unwind.Frame) int {
	key := spaceStack{space, stackKey(frames)}
	i, ok := s.index[key]
	if !ok {
		if s.index == nil {
			s.index = map[spaceStack]int{}
		}
		i, s.index[key] = len(s.list), len(s.list)
		s.list = append(s.list, symbolize.Stack{Space: space, Frames: frames})
	}
	return i
}
