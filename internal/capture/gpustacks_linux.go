package capture

import (
	"bytes"
	"io"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
)

// GPUStacks holds, by tid, copies of the stacks of the active threads in processes that
// have a GPU runtime. A later capture tells from them whether a wait for the GPU is still the same one.
type GPUStacks map[int]stackCopy

// A stackCopy is the outer part of a stack. It reads like the process's memory.
type stackCopy struct {
	start uint64
	data  []byte
}

func (s stackCopy) ReadAt(p []byte, off int64) (int, error) {
	return bytes.NewReader(s.data).ReadAt(p, off-int64(s.start))
}

// CopyGPUStacks copies the stacks of a sample's threads, which cannot notice.
func CopyGPUStacks(sample *procpoll.Sample) GPUStacks {
	const mostProcesses, mostThreads = 32, 16
	stacks, tried := GPUStacks{}, 0
	for _, p := range sample.Processes {
		var active []int
		for _, t := range p.Threads {
			if t.StillSince.Equal(sample.Time) && len(active) < mostThreads {
				active = append(active, t.TID)
			}
		}
		if len(active) > 0 && tried < mostProcesses {
			tried++
			stacks.add(p.PID, active)
		}
	}
	return stacks
}

func (stacks GPUStacks) add(pid int, tids []int) {
	const mostBytes = 256 << 10
	text, _ := procfile.Read(procfile.Dir(pid) + "/maps")
	maps := module.ParseMaps(text)
	if codeOf(maps, gpustack.RuntimeFile) == nil {
		return
	}
	mem, err := os.Open(procfile.Dir(pid) + "/mem")
	if err != nil {
		return
	}
	defer mem.Close()
	for _, tid := range tids {
		if m, end, ok := stackOf(maps, pid, tid); ok {
			data := make([]byte, min(end-m.Start, mostBytes))
			start := end - uint64(len(data))
			if _, err := mem.ReadAt(data, int64(start)); err == nil {
				stacks[tid] = stackCopy{start, data}
			}
		}
	}
}

// stackOf finds a running thread's stack without its registers. glibc and musl keep
// a thread's list of robust mutexes at its stack's outer end, and the kernel tells where that list is.
func stackOf(maps []module.Mapping, pid, tid int) (m module.Mapping, end uint64, ok bool) {
	if tid == pid {
		i := slices.IndexFunc(maps, func(m module.Mapping) bool { return m.Path == "[stack]" })
		if i < 0 {
			return m, 0, false
		}
		return maps[i], maps[i].End, true
	}
	var size uint64
	_, _, errno := unix.Syscall(unix.SYS_GET_ROBUST_LIST, uintptr(tid), uintptr(unsafe.Pointer(&end)), uintptr(unsafe.Pointer(&size)))
	i := slices.IndexFunc(maps, func(m module.Mapping) bool { return m.Start <= end && end < m.End && m.Inode == 0 })
	if errno != 0 || i < 0 {
		return m, 0, false
	}
	return maps[i], end, true
}

// earlierCallers returns what callers[first:] were when the stack was copied, or nil if they were not making that call.
func (t *target) earlierCallers(old io.ReaderAt, callers []unwind.Caller, first int) []unwind.Caller {
	// The callers' registers were saved by the call's outer frames. Its inner ones come and go.
	const outerFrames, innerFrames = 4, 2
	mem := memory.NewCache(old)
	for from := max(min(innerFrames, first-1), first-outerFrames, 0); from < first; from++ {
		earlier := unwind.Callers(t.space, mem, callers[from].Regs, len(callers)-from-1)
		same := callers[from+1 : first+1]
		if len(earlier) >= len(same) && slices.EqualFunc(same, earlier[:len(same)], isSameCall) {
			return earlier[len(same)-1:]
		}
	}
	return nil
}

func isSameCall(a, b unwind.Caller) bool { return a.PC == b.PC && a.SP == b.SP }
