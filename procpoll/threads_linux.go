package procpoll

import (
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

//go:generate go run mksyscalls.go

// threadsPerWorker is about where a second worker pays for its start.
const threadsPerWorker = 64

// Take samples the tree. previous, which may be nil, is the last sample of the
// same tree; a thread that has not run since then costs one read instead of four or five.
func (t Tree) Take(previous *Sample) *Sample {
	sample := t.List(previous)
	earlier := map[int][]Thread{}
	if previous != nil {
		for _, p := range previous.Processes {
			earlier[p.PID] = p.Threads
		}
	}
	room := maxThreads
	for i := range sample.Processes {
		p := &sample.Processes[i]
		if p.Zombie {
			continue
		}
		tids, cut := procfile.Numbers(procfile.Dir(p.PID)+"/task", room)
		room -= len(tids)
		sample.Cut = sample.Cut || cut
		p.Threads = readThreads(p.PID, tids, earlier[p.PID], sample.Time)
	}
	return sample
}

func readThreads(pid int, tids []int, earlier []Thread, now time.Time) []Thread {
	threads := make([]Thread, len(tids))
	workers := min(len(tids)/threadsPerWorker+1, runtime.GOMAXPROCS(0), 8)
	var taken atomic.Int64
	work := func() {
		tasks, err := procfile.Open(procfile.Dir(pid) + "/task")
		if err != nil {
			return
		}
		defer tasks.Close()
		r := threadReader{tasks: tasks, now: now, stacks: map[string][]string{}}
		for i := int(taken.Add(1)) - 1; i < len(tids); i = int(taken.Add(1)) - 1 {
			var before Thread
			if j, ok := slices.BinarySearchFunc(earlier, tids[i], func(t Thread, tid int) int { return t.TID - tid }); ok {
				before = earlier[j]
			}
			threads[i] = r.read(tids[i], before)
		}
	}
	var others sync.WaitGroup
	for range workers - 1 {
		others.Go(work)
	}
	work()
	others.Wait()
	return slices.DeleteFunc(threads, func(t Thread) bool { return t.TID == 0 })
}

type threadReader struct {
	tasks        *procfile.Folder
	now          time.Time
	stacks       map[string][]string // equal kernel stacks are shared
	stacksDenied bool
}

// read returns the zero Thread for one that has gone.
func (r *threadReader) read(tid int, before Thread) Thread {
	dir := strconv.Itoa(tid) + "/"
	text, _ := r.tasks.Read(dir + "schedstat")
	account, exact := procfile.ParseSchedstat(text)
	if !exact {
		text, _ = r.tasks.Read(dir + "status")
		account.Runs = procfile.ParseStatus(text).Switches
	}
	still := before.State != 0 && before.State != 'R' && before.Runs == account.Runs
	if still && exact && before.CPU == account.CPU && before.State == 'S' {
		return before
	}

	text, _ = r.tasks.Read(dir + "stat")
	stat, ok := procfile.ParseStat(text)
	if !ok {
		return Thread{}
	}
	t := Thread{TID: tid, Name: stat.Name, State: stat.State, CPU: account.CPU, Queued: account.Queued, Runs: account.Runs, StillSince: r.now}
	if !exact {
		t.CPU = stat.CPU
	}
	if still && t.State == before.State && t.CPU == before.CPU {
		t.StillSince = before.StillSince
	}
	text, _ = r.tasks.Read(dir + "syscall")
	if call, ok := procfile.ParseSyscall(text); ok {
		t.Syscall = Syscall{Name: syscallName(call), Args: call.Args, SP: call.SP, PC: call.PC}
	} else if t.State == 'R' {
		t.Syscall.Name = "running"
	}
	// The kernel would unwind a sleeper's stack again for wchan, only to name its first frame.
	if t.KernelStack = r.kernelStack(dir); len(t.KernelStack) > 0 && t.State == 'S' {
		t.Wchan, _, _ = strings.Cut(t.KernelStack[0], "+")
	} else if text, _ = r.tasks.Read(dir + "wchan"); string(text) != "0" {
		t.Wchan = string(text)
	}
	return t
}

func (r *threadReader) kernelStack(dir string) []string {
	if r.stacksDenied {
		return nil
	}
	text, err := r.tasks.Read(dir + "stack")
	if err != nil {
		r.stacksDenied = os.IsPermission(err)
		return nil
	}
	lines, ok := r.stacks[string(text)]
	if !ok {
		lines = []string{}
		for line := range strings.Lines(string(text)) {
			_, symbol, _ := strings.Cut(strings.TrimSpace(line), "] ")
			lines = append(lines, symbol)
		}
		r.stacks[string(text)] = lines
	}
	return lines
}

func syscallName(call procfile.Syscall) string {
	is32Bit := call.SP>>32 == 0 && call.PC >= 0xf0000000 // other numbers, entered from the 32-bit vdso
	switch {
	case call.Running:
		return "running"
	case call.Number < 0:
		return ""
	case !is32Bit && call.Number < len(syscallNames) && syscallNames[call.Number] != "":
		return syscallNames[call.Number]
	}
	return "syscall_" + strconv.Itoa(call.Number)
}
