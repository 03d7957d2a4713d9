package procpoll

import (
	"time"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// TakeRoot samples the root alone, which spares a look at every process on the machine.
func (t Tree) TakeRoot() *Sample {
	pid := t.Root
	sample := &Sample{Time: time.Now()}
	stat, ok := procfile.ReadStat(pid)
	if !ok {
		return sample
	}
	tids := []int{pid}
	if stat.Threads > 1 {
		tids, sample.Cut = procfile.Numbers(procfile.Dir(pid)+"/task", maxThreads)
	}
	threads := readThreads(pid, tids, nil, sample.Time)
	sample.Processes = []Process{{PID: pid, PPID: stat.PPID, Name: stat.Name, Started: stat.Started, Threads: threads}}
	return sample
}
