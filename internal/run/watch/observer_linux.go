package watch

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/kmsg"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// pollTime bounds one sample; 65,536 threads take about half of it.
	pollTime = 3 * time.Second
	// shortWindow is the least time over which threads are compared with their earlier selves.
	shortWindow = 100 * time.Millisecond
	// longWindow is the most.
	longWindow = 10 * time.Second
)

// An observer gathers the evidence on one tree, for [Run] and [Inspect] alike.
type observer struct {
	start time.Time
	tree  procpoll.Tree
	keep  func(*procpoll.Process) bool
	route string
	sysfs string

	modules  *module.Set
	shim     *shim.Listener
	kernel   *kmsg.Follower
	timeline procpoll.Timeline
	last     *procpoll.Sample
	recent   []lookout
	seen     map[int]bool // pids that were in the tree
	gaps     []report.Gap
}

// A lookout is a sample from shortly before a capture.
type lookout struct {
	sample *procpoll.Sample
	marks  capture.Marks
}

func newObserver(kernelLog, sysfs, route string) *observer {
	now := time.Now()
	o := &observer{start: now, timeline: procpoll.Timeline{Start: now}, route: route, sysfs: sysfs, modules: module.NewSet(), seen: map[int]bool{}}
	var err error
	if o.kernel, err = kmsg.Follow(kernelLog); err != nil {
		o.gaps = append(o.gaps, kmsg.Explain(kernelLog, err))
	}
	return o
}

func (o *observer) close() {
	if o.kernel != nil {
		_ = o.kernel.Close()
	}
	if o.shim != nil {
		o.shim.Close()
	}
	o.modules.Close()
}

// poll samples the tree. Should /proc block, it returns the last sample that it has.
func (o *observer) poll() *procpoll.Sample {
	const maxSeen = 1 << 16
	tree, previous := o.tree, o.last
	sample, ok := within(pollTime, func() *procpoll.Sample { return tree.Take(previous) })
	if !ok {
		gap := report.Gap{Source: "threads", Reason: "a read of /proc blocked, so some states are from an earlier poll", Remedy: "look for tasks in state D on this machine"}
		if !slices.Contains(o.gaps, gap) {
			o.gaps = append(o.gaps, gap)
		}
		if o.last == nil {
			return &procpoll.Sample{Time: time.Now()}
		}
		return o.last
	}
	if o.keep != nil {
		sample.Processes = slices.DeleteFunc(sample.Processes, func(p procpoll.Process) bool { return !o.keep(&p) })
	}
	for _, p := range sample.Processes {
		if len(o.seen) < maxSeen {
			o.seen[p.PID] = true
		}
	}
	o.last = sample
	o.timeline.Add(sample)
	return sample
}

// lookOut takes a sample for a coming capture to compare with.
func (o *observer) lookOut() {
	const kept = 4
	sample := o.poll()
	o.recent = append(o.recent[max(0, len(o.recent)+1-kept):], lookout{sample, o.mark(sample)})
}

func (o *observer) mark(sample *procpoll.Sample) capture.Marks {
	marks, _ := within(shortWindow, func() capture.Marks { return capture.Mark(o.modules, sample) })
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

// capture fills in the report's processes. With compare, it first makes sure of an earlier sample.
func (o *observer) capture(ctx context.Context, rep *report.Report, opts capture.Options, compare bool) *capture.Result {
	o.recent = slices.DeleteFunc(o.recent, func(l lookout) bool { return time.Since(l.sample.Time) > longWindow })
	if compare && (len(o.recent) == 0 || time.Since(o.recent[len(o.recent)-1].sample.Time) > 10*shortWindow) {
		if o.last != nil && time.Since(o.last.Time) < longWindow && len(o.recent) == 0 {
			o.recent = append(o.recent, lookout{sample: o.last})
		}
		o.lookOut()
		time.Sleep(time.Until(o.last.Time.Add(shortWindow)))
	}
	sample := o.poll()
	for _, l := range o.recent {
		if sample.Time.Sub(l.sample.Time) > shortWindow/4 {
			opts.Earlier = append(opts.Earlier, l.sample)
		}
	}
	if len(o.recent) >= 2 {
		first, second, watched := o.recent[0].marks, o.recent[min(2, len(o.recent)-1)].marks, rep.Progress.Watched
		third := o.mark(sample)
		rep.Progress.Other, _ = within(shortWindow, func() string { return capture.Progress(watched, first, second, third) })
	}
	if n := len(opts.Earlier); n > 0 {
		sample = o.settle(sample, opts.Earlier[n-1])
	}
	opts.Route, opts.Shim, opts.Burst = o.route, o.shim, compare
	result := capture.Take(ctx, o.modules, sample, opts)
	rep.Processes = append(result.Processes, rep.Processes...)
	rep.WorldSize = max(rep.WorldSize, result.WorldSize)
	rep.Gaps = append(result.Gaps, rep.Gaps...)
	return result
}

func (o *observer) newReport(command []string, outcome report.Outcome) *report.Report {
	host, _ := os.Hostname()
	return &report.Report{
		Schema: report.Schema, Command: command, PID: o.tree.Root, Outcome: outcome,
		Host: host, Started: o.start, Elapsed: report.SecondsOf(time.Since(o.start)),
	}
}

// conclude adds the machine's evidence and the verdict. devices are those that the tree has open.
func (o *observer) conclude(ctx context.Context, rep *report.Report, environ, devices []string) {
	rep.Timeline = o.timeline.Polls()
	o.readKernelLog(rep)
	rep.Gaps = append(rep.Gaps, o.gaps...)
	diagnose.Report(rep)
	if rep.Verdict != nil {
		o.readGPUs(ctx, rep, environ, devices)
	}
	QuoteSource(rep)
}

// QuoteSource adds the text of the lines that the culprits are on, and the name of a Catch2 test.
func QuoteSource(rep *report.Report) {
	const most = 8
	quoted := 0
	for _, p := range rep.Processes {
		for i := range p.Threads {
			t := &p.Threads[i]
			if frames := t.Frames; rep.Test == "" && t.TID == p.PID && slices.ContainsFunc(frames, func(f report.Frame) bool { return strings.HasPrefix(f.Function, "Catch::") }) {
				rep.Test, _ = within(shortWindow, func() string { return capture.CatchTest(p.PID, frames) })
			}
			user := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.User })
			if !t.Blamed || user < 0 || quoted == most {
				continue
			}
			quoted++
			frame := t.Frames[user]
			t.Frames = slices.Clone(t.Frames)
			t.Frames[user].Source, _ = within(shortWindow, func() string { return capture.SourceLine(p.PID, frame) })
		}
	}
}
