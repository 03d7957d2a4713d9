package procpoll

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// List is [Tree.Take] without the threads.
//
// It reads the parent of every process on the machine but the kernel's own, of
// which a large one has thousands. The children files of the tree would cost a
// read for each thread, and not every kernel has them.
func (t Tree) List(previous *Sample) *Sample {
	if previous == nil {
		previous = &Sample{}
	}
	sample := &Sample{Time: time.Now(), outsiders: map[int]bool{}}
	if procfile.Foreign() {
		return sample
	}
	proc, err := procfile.Open("/proc")
	if err != nil {
		return sample
	}
	defer proc.Close()

	pids, _ := procfile.Numbers("/proc", procfile.MaxPID)
	var candidates []Process
	var kernelThreads []int
	var root Process
	for _, pid := range pids {
		_, isKernelThread := slices.BinarySearch(kernelThreads, pid)
		if previous.outsiders[pid] || isKernelThread && pid != t.Root {
			sample.outsiders[pid] = true
			continue
		}
		text, _ := proc.Read(strconv.Itoa(pid) + "/stat")
		stat, ok := procfile.ParseStat(text)
		if !ok {
			continue
		}
		p := Process{PID: pid, PPID: stat.PPID, Name: stat.Name, Started: stat.Started}
		if stat.State == 'Z' && stat.Threads <= 1 {
			p.Zombie, p.WaitStatus = true, stat.WaitStatus
		}
		if pid == t.Root {
			root = p
		} else if stat.Kernel && stat.PPID == 0 {
			kernelThreads = procfile.Children(pid) // of kthreadd
		}
		candidates = append(candidates, p)
	}

	known := map[int]time.Duration{}
	for _, p := range previous.Processes {
		known[p.PID] = p.Started
	}
	members := map[int]bool{}
	for _, p := range candidates {
		started, seen := known[p.PID]
		wasMember := seen && started == p.Started
		members[p.PID] = p.PID == t.Root || wasMember || t.isOrphan(p, root)
		if p.Started < root.Started {
			sample.outsiders[p.PID] = true // older than the root, so never its descendant
		}
	}
	sample.Processes = parentsFirst(candidates, members, t.Root)
	if len(sample.Processes) > maxProcesses {
		sample.Processes, sample.Cut = sample.Processes[:maxProcesses], true
	}
	return sample
}

// isOrphan reports whether p descends from the root, going by its adopter or its environment.
func (t Tree) isOrphan(p, root Process) bool {
	if older := cmp.Or(cmp.Compare(p.Started, root.Started), cmp.Compare(p.PID, root.PID)) <= 0; older {
		return false
	}
	adopted := t.Adopter != 0 && p.PPID == t.Adopter
	return adopted || t.marks(p.PID)
}

func (t Tree) marks(pid int) bool {
	if t.Marker == "" {
		return false
	}
	// procfs stops after 1 MiB, and the marker comes last.
	environ, _ := procfile.Read(procfile.Dir(pid) + "/environ")
	return bytes.Contains(environ, []byte(t.Marker))
}

// parentsFirst returns the members and their descendants, the root leading.
func parentsFirst(all []Process, members map[int]bool, root int) []Process {
	children := map[int][]Process{}
	for _, p := range all {
		children[p.PPID] = append(children[p.PPID], p)
	}
	var order []Process
	placed := map[int]bool{}
	var place func(Process)
	place = func(p Process) {
		if placed[p.PID] {
			return
		}
		placed[p.PID] = true
		order = append(order, p)
		for _, child := range children[p.PID] {
			place(child)
		}
	}
	for _, p := range all {
		if p.PID == root {
			place(p)
		}
	}
	for _, p := range all {
		if members[p.PID] && !members[p.PPID] {
			place(p)
		}
	}
	return order
}
