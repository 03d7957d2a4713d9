package watch

import (
	"context"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/source"
	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/system/stall"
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
	start  time.Time
	tree   procpoll.Tree
	take   func(procpoll.Tree, *procpoll.Sample) *procpoll.Sample // Tree.Take, but in tests
	keep   func(*procpoll.Process) bool
	wanted Evidence

	modules  *module.Set
	shim     *shim.Listener
	kernel   *kmsg.Follower
	gpus     *gpu.Sources
	timeline procpoll.Timeline
	last     *procpoll.Sample
	recent   []lookout
	seen     map[int]bool // pids that were in the tree
	gaps     []report.Gap
	outputs  outputFiles
	progress *regexp.Regexp // see Config.Progress
}

func newObserver(wanted Evidence) *observer {
	now := time.Now()
	o := &observer{
		start: now, take: procpoll.Tree.Take, wanted: wanted, timeline: procpoll.Timeline{Start: now},
		gpus: gpu.New(wanted.GPU), modules: module.NewSet(), seen: map[int]bool{},
	}
	var err error
	if o.kernel, err = kmsg.Follow(wanted.KernelLog); err != nil {
		o.gaps = append(o.gaps, kmsg.Explain(wanted.KernelLog, err))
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
	o.gpus.Close()
	o.modules.Close()
}

// poll samples the tree. Should /proc block, it returns the last sample that it has.
func (o *observer) poll() *procpoll.Sample {
	const maxSeen = 1 << 16
	take, tree, previous := o.take, o.tree, o.last
	sample, ok := stall.Within(pollTime, func() *procpoll.Sample { return take(tree, previous) })
	if !ok {
		gap := report.Gap{
			Source: "threads", Reason: "a read of /proc blocked, so some states are from an earlier poll",
			Remedy: "look for tasks in state D on this machine",
		}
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

// capture fills in the report's processes. With compare, it first makes sure of an earlier sample.
func (o *observer) capture(ctx context.Context, rep *report.Report, opts capture.Options, compare bool) *capture.Result {
	preparing, stop := context.WithCancel(ctx)
	defer stop()
	go capture.Prepare(preparing, o.modules, o.tree.Root)
	o.recent = slices.DeleteFunc(o.recent, func(l lookout) bool { return time.Since(l.sample.Time) > longWindow })
	hasFreshLookout := len(o.recent) > 0 && time.Since(o.latestLookout()) <= 10*shortWindow
	if compare && !hasFreshLookout {
		if o.last != nil && time.Since(o.last.Time) < longWindow && len(o.recent) == 0 {
			o.recent = append(o.recent, lookout{sample: o.last})
		}
		o.lookOut()
		time.Sleep(time.Until(o.latestLookout().Add(shortWindow)))
	}
	sample := o.poll()
	o.lookAtGPUs(sample)
	for _, l := range o.recent {
		if sample.Time.Sub(l.sample.Time) > shortWindow/4 {
			opts.Earlier, opts.GPUStacks = append(opts.Earlier, l.sample), append(opts.GPUStacks, l.stacks)
		}
	}
	o.addProgress(rep, sample)
	if n := len(opts.Earlier); n > 0 {
		sample = o.settle(sample, opts.Earlier[n-1])
	}
	opts.Route, opts.Shim, opts.Burst = o.wanted.Capture, o.shim, compare
	opts.Mine, opts.Locals = o.wanted.Mine, o.wanted.Locals
	opts.Outputs = o.outputs.of(sample)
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

// conclude adds the machine's evidence and the verdict.
func (o *observer) conclude(ctx context.Context, rep *report.Report, job gpu.Job) {
	rep.Timeline = o.timeline.Polls()
	survive(rep, "kernel_log", func() { o.readKernelLog(rep) })
	rep.Gaps = append(rep.Gaps, o.gaps...)
	survive(rep, "diagnosis", func() { diagnose.Report(rep) })
	if survive(rep, "gpu", func() { o.gpus.Read(ctx, job, rep) }); rep.GPU != nil {
		survive(rep, "diagnosis", func() { diagnose.Report(rep) })
	}
	survive(rep, "source", func() { source.Quote(rep) })
}
