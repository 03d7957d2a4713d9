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
			a.Load = load(old, t, window)
		} else if old.Syscall.PC != t.Syscall.PC || old.Syscall.SP != t.Syscall.SP {
			break
		}
		a.Window, a.Wakeups = max(report.SecondsOf(window), 0.001), int(t.Runs-old.Runs)
	}
	return a
}

// load returns the share of a processor that a thread wanted between two samples.
func load(old, t procpoll.Thread, window time.Duration) float64 {
	const shortRun = 200 * time.Microsecond // well below any time slice
	wanted, runs := t.CPU-old.CPU, time.Duration(t.Runs-old.Runs)
	stayedReady := t.State == 'R' && old.State == 'R'
	if stayedReady && runs <= 1 {
		return 1 // the time in the queue is booked only once it ends
	}
	// On a busy machine even a heartbeat is mostly in the queue, but it is done as soon as it runs.
	if stayedReady || wanted >= runs*shortRun {
		wanted += t.Queued - old.Queued
	}
	return math.Round(100*min(float64(wanted)/float64(window), 1)) / 100
}
