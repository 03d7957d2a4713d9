package watch

import (
	"context"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// A lookout is a sample from shortly before a capture.
type lookout struct {
	sample *procpoll.Sample
	marks  capture.Marks
	stacks capture.GPUStacks
}

// lookOut takes a sample for a coming capture to compare with.
func (o *observer) lookOut() {
	const kept = 4
	sample := o.poll()
	o.lookAtGPUs(sample)
	stacks, _ := stall.Within(shortWindow, func() capture.GPUStacks { return capture.CopyGPUStacks(sample) })
	o.recent = append(o.recent[max(0, len(o.recent)+1-kept):], lookout{sample, o.mark(sample), stacks})
}

func (o *observer) lookAtGPUs(sample *procpoll.Sample) {
	var pids []int
	for _, p := range sample.Processes {
		if !p.Zombie {
			pids = append(pids, p.PID)
		}
	}
	o.gpus.Look(context.Background(), pids)
}

func (o *observer) mark(sample *procpoll.Sample) capture.Marks {
	marks, _ := stall.Within(shortWindow, func() capture.Marks { return capture.Mark(o.modules, sample) })
	return marks
}

// lookoutTimes returns how long before a deadline, which a limit of that length sets, to look out.
func lookoutTimes(limit time.Duration) []time.Duration {
	longest := min(limit/2, longWindow-2*time.Second)
	times := []time.Duration{longest, longest / 2, longest / 4}
	if times[2] > 4*shortWindow {
		times = append(times, 2*shortWindow)
	}
	return slices.DeleteFunc(times, func(d time.Duration) bool { return d < shortWindow/2 })
}

// addProgress says what has advanced from the lookouts to the sample, other than the output.
func (o *observer) addProgress(rep *report.Report, sample *procpoll.Sample) {
	if len(o.recent) >= 2 {
		first, second, watched := o.recent[0].marks, o.recent[min(2, len(o.recent)-1)].marks, rep.Progress.Watched
		third := o.mark(sample)
		rep.Progress.Other, _ = stall.Within(shortWindow, func() string { return capture.Progress(watched, first, second, third) })
	}
}
