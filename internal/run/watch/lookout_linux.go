package watch

import (
	"context"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// markTime bounds the reading of marks or stacks, and the comparison of marks.
const markTime = 5 * shortWindow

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
	stacks, _ := stall.Within(markTime, func() capture.GPUStacks { return capture.CopyGPUStacks(sample) })
	o.recent = append(o.recent[max(0, len(o.recent)+1-kept):], lookout{sample, o.mark(sample), stacks})
}

// latestLookout returns when the latest was taken. There must be one.
func (o *observer) latestLookout() time.Time { return o.recent[len(o.recent)-1].sample.Time }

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
	outputs := o.outputs
	marks, _ := stall.Within(markTime, func() capture.Marks { return capture.Mark(o.modules, outputs.of(sample)) })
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
	var marks []capture.Marks
	for _, l := range o.recent {
		if l.marks.Taken() {
			marks = append(marks, l.marks)
		}
	}
	if len(marks) == 0 {
		return
	}
	marks = append(marks, o.mark(sample))
	lines := capture.Lines{Watched: rep.Progress.Watched, Trend: output.TrendOf}
	if pattern := o.progress; pattern != nil {
		lines.Chosen = func(text string) bool { return output.HasLine(text, pattern) }
	}
	advance, _ := stall.Within(markTime, func() capture.Advance { return capture.Compare(marks, lines) })
	rep.Progress.Signs, rep.Progress.Writers = advance.Signs, advance.Writers
	if len(advance.Signs) > 0 {
		rep.Progress.Other = advance.Signs[0].Text
	}
}
