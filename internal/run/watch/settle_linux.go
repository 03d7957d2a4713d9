package watch

import (
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
)

// settle looks again at the threads that sample caught awake although they mostly
// sleep, as on a busy machine it often does. Only a sleeper shows what it waits for.
func (o *observer) settle(sample, earlier *procpoll.Sample) *procpoll.Sample {
	const tries, pause = 10, 4 * time.Millisecond
	sleeperCPU := map[int]time.Duration{} // by tid, the CPU time below which a thread has mostly slept
	for _, p := range earlier.Processes {
		for _, t := range p.Threads {
			sleeperCPU[t.TID] = t.CPU + sample.Time.Sub(earlier.Time)/10
		}
	}
	settled := *sample
	settled.Processes = slices.Clone(sample.Processes)
	awake := map[int]*procpoll.Thread{}
	for i := range settled.Processes {
		p := &settled.Processes[i]
		p.Threads = slices.Clone(p.Threads)
		for j, t := range p.Threads {
			isAwake := t.State == 'R' || t.Syscall.Name == "running"
			if isAwake && t.CPU < sleeperCPU[t.TID] {
				awake[t.TID] = &p.Threads[j]
			}
		}
	}
	deadline := time.Now().Add(shortWindow)
	for try := 0; try < tries && len(awake) > 0 && time.Now().Before(deadline); try++ {
		time.Sleep(pause)
		tree := o.tree
		again, ok := stall.Within(shortWindow, func() *procpoll.Sample { return tree.Take(sample) })
		if !ok {
			break
		}
		for _, p := range again.Processes {
			for _, t := range p.Threads {
				if old := awake[t.TID]; old != nil && t.State == 'S' && t.Syscall.Name != "running" {
					*old = t
					old.StillSince = sample.Time
					delete(awake, t.TID)
				}
			}
		}
	}
	return &settled
}
