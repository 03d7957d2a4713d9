package capture

import (
	"math"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

type earlierProcess struct {
	time    time.Time
	threads []procpoll.Thread
}

func earlierThreads(samples []*procpoll.Sample, p *procpoll.Process) (earlier []earlierProcess) {
	for _, sample := range samples {
		for _, old := range sample.Processes {
			if old.PID == p.PID && old.Started == p.Started {
				earlier = append(earlier, earlierProcess{sample.Time, old.Threads})
			}
		}
	}
	return earlier
}

// activity compares a thread with its earlier selves. The load is that of the
// latest stretch. The window reaches back for as long as the thread was found
// at the same place, so that its wakeups are those of one loop.
func activity(t procpoll.Thread, now time.Time, earlier []earlierProcess) report.Activity {
	a := report.Activity{Still: report.SecondsOf(now.Sub(t.StillSince))}
	for _, e := range slices.Backward(earlier) {
		i, found := slices.BinarySearchFunc(e.threads, t.TID, func(t procpoll.Thread, tid int) int { return t.TID - tid })
		if !found {
			break
		}
		old, window := e.threads[i], now.Sub(e.time)
		if a.Window == 0 {
			a.Load = math.Round(100*min(float64(t.CPU-old.CPU+t.Queued-old.Queued)/float64(window), 1)) / 100
			if t.State == 'R' && old.State == 'R' && t.Runs-old.Runs <= 1 {
				a.Load = 1 // the time in the queue is booked only once it ends
			}
		} else if old.Syscall.PC != t.Syscall.PC || old.Syscall.SP != t.Syscall.SP {
			break
		}
		a.Window, a.Wakeups = max(report.SecondsOf(window), 0.001), int(t.Runs-old.Runs)
	}
	return a
}
