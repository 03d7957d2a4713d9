package capture

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/lang/mpi"
	"github.com/hangwatch/hangwatch/report"
)

// describe turns the targets' looks into their threads' frames, symbolizing equal stacks once.
func describe(ctx context.Context, targets []*target, mode Mode) []report.Gap {
	var stacks stackSet
	var order []int // into stacks, for each look of each thread
	linkRuntimes(targets)
	for _, t := range targets {
		t.memory.boundReads()
		for i := range t.threads {
			for j := range t.threads[i].looks {
				th, l := &t.threads[i], &t.threads[i].looks[j]
				if own := t.withoutShim(l.frames); len(own) < len(l.frames) {
					// The call that /proc shows is the shim's too.
					l.frames, th.Wait, th.Syscall, th.Wchan, th.KernelStack = own, nil, "", "", nil
				}
				order = append(order, stacks.add(t.space, l.frames))
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, symbolsTime)
	defer cancel()
	symbolizer := symbolize.New(symbolize.Options{NoLines: mode == Unnoticed})
	described := symbolizer.Stacks(ctx, stacks.list)
	markStacks(targets, stacks.list, described)
	for _, t := range targets {
		for i := range t.threads {
			th := &t.threads[i]
			views := make([][]report.Frame, len(th.looks))
			for j, l := range th.looks {
				t.nameCalls(described[order[j]], l.callers)
				if views[j] = described[order[j]]; l.python != nil {
					views[j] = l.python.Merge(views[j], l.frames)
					t.markUser(views[j])
				}
			}
			order = order[len(th.looks):]
			t.describeThread(th, views)
		}
		if t.memory.hasStalled() {
			t.gap("stacks", fmt.Sprintf("a read of pid %d's memory blocked, so some details are missing", t.polled.PID), "look for its threads in state D")
		}
	}
	return symbolizer.Gaps()
}

func (t *target) describeThread(th *thread, views [][]report.Frame) {
	if len(views) == 0 {
		if th.State != "Z" {
			th.StackError, _ = t.whyNoStack(th)
		}
		if th.StackError == exitedMeanwhile {
			th.State = "X"
		}
		if t.python != nil && t.python.Threads[th.inner] != nil {
			th.Frames = t.python.Threads[th.inner].Merge(nil, nil)
			t.markUser(th.Frames)
			th.Locals = t.pythonOf(th).Locals(th.Frames)
		}
		return
	}
	chosen := 0
	if len(views) > 1 {
		th.Samples, chosen = tally(views)
		th.Activity.Returned = t.gpuCallReturned(th, views)
		th.Activity.LeftCollective = t.leftMPICall(th, views, mpi.IsCollective)
		th.Activity.LeftExchange = t.leftMPICall(th, views, mpi.IsExchange)
	}
	l := th.looks[chosen]
	th.Frames, th.CapturedBy = views[chosen], l.by
	th.Activity.GPUQuery = t.gpuQuery(th)
	th.Locals = l.python.Locals(th.Frames)
	if l.err != nil {
		th.StackError = l.err.Error()
	} else if l.python != nil && l.python.Err != nil {
		th.StackError = l.python.Err.Error()
	}
}

// tally counts the views by the line of the user's that each was on, and picks one from the commonest.
func tally(views [][]report.Frame) (samples []report.Sample, chosen int) {
	place := func(frames []report.Frame) (report.Frame, string) {
		if len(frames) == 0 {
			return report.Frame{}, ""
		}
		i := slices.IndexFunc(frames, func(f report.Frame) bool { return f.User })
		if i < 0 {
			i = max(0, slices.IndexFunc(frames, func(f report.Frame) bool { return f.Function != "" }))
		}
		f := frames[i]
		return f, f.Module + "\x00" + f.Function + "\x00" + strconv.Itoa(f.Line)
	}
	index, best := map[string]int{}, 0
	for v, view := range views {
		frame, key := place(view)
		i, seen := index[key]
		if !seen {
			i, index[key] = len(samples), len(samples)
			samples = append(samples, report.Sample{Frame: frame})
		}
		if samples[i].Count++; samples[i].Count > best {
			best, chosen = samples[i].Count, v
		}
	}
	slices.SortStableFunc(samples, func(a, b report.Sample) int { return cmp.Compare(b.Count, a.Count) })
	return samples, chosen
}

// withoutShim drops the frames of the shim's handler, in which a Ctrl-C leaves a thread.
func (t *target) withoutShim(frames []unwind.Frame) []unwind.Frame {
	end := slices.IndexFunc(frames, func(f unwind.Frame) bool { return f.Signal })
	if end < 1 {
		return frames
	}
	if m, _ := t.space.Find(frames[end-1].PC); shim.IsObject(m.Path) {
		return frames[end+1:]
	}
	return frames
}
