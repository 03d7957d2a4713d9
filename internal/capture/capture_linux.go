package capture

import (
	"context"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/capture/waits"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// The routes by which a stack is taken.
const (
	RouteProc   = "proc"
	RoutePtrace = "ptrace"
	RouteShim   = "shim"
)

// A Mode says how far a capture may disturb the tree.
type Mode int

// The modes, from the gentlest.
const (
	// Unnoticed only reads, and leaves out source lines. Running threads get no stack.
	Unnoticed Mode = iota
	// Gentle also uses ptrace, on threads that will not see it.
	Gentle
	// Final also sends signals, as the tree is about to be ended.
	Final
)

// Deadlines of the steps. A step that passes its own by grace is stuck in the
// kernel, as a read of /proc can be, and is left behind.
const (
	readTime    = 3 * time.Second
	holdTime    = 2 * time.Second
	symbolsTime = 4 * time.Second
	grace       = 500 * time.Millisecond
	// longestHold is when held threads go on, although the step that reads them is stuck.
	longestHold = holdTime + grace
)

// Options configure a capture.
type Options struct {
	Mode Mode
	// Spared is a process that goes on after a Final capture, and so gets a Gentle one.
	Spared int
	// Route is the only one to use; empty chooses for each thread.
	Route string
	// Shim is needed for the shim route.
	Shim *shim.Listener
	// OwnShim says that the cgo helper holds SIGALRM in this very process.
	OwnShim bool
	// Earlier holds samples from shortly before, oldest first, to tell what the threads were doing.
	Earlier []*procpoll.Sample
	// GPUStacks holds copies from the same moments.
	GPUStacks []GPUStacks
	// Burst asks for several looks at the threads that keep running.
	Burst bool
	// Mine lists folders whose code is the user's, whatever the rules say.
	Mine []string
	// Locals asks for the variables of the user's Python frames.
	Locals bool
	// Outputs says whose unflushed text may be quoted.
	Outputs Outputs
	// CallerWaits says that other code in this process may wait for its children.
	CallerWaits bool
	// Crash is the thread that waits in the shim, for [TakeCrash].
	Crash *shim.Crash
}

// A Result is what a capture found.
type Result struct {
	Processes []report.Process
	WorldSize int
	// Devices are the paths under /dev that the tree has open.
	Devices []string
	Gaps    []report.Gap

	targets []*target
}

// Release lets go the threads that still wait in the shim. Their system calls
// were cut short, so they would run on: call it when that no longer matters.
func (r *Result) Release() {
	for _, t := range r.targets {
		t.releaseParked()
	}
}

// Take captures the processes of a sample that was just taken.
func Take(ctx context.Context, modules *module.Set, sample *procpoll.Sample, opts Options) *Result {
	targets, scene := gather(ctx, modules, sample, &opts)
	defer closeAll(targets)
	result := &Result{targets: targets}
	result.Gaps = describe(ctx, targets, opts.Mode)
	for _, t := range targets {
		result.Processes = append(result.Processes, t.process)
		result.WorldSize = max(result.WorldSize, t.worldSize)
		if t.usesGPU && result.Devices == nil {
			result.Devices = scene.Devices()
		}
	}
	result.Gaps = append(gaps(targets, sample), result.Gaps...)
	return result
}

// gather takes all that needs the processes alive.
func gather(ctx context.Context, modules *module.Set, sample *procpoll.Sample, opts *Options) ([]*target, *waits.Scene) {
	targets, dirs := newTargets(sample, opts)
	scene := waits.NewScene(sample, dirs)
	if opts.Crash != nil { // with one process, the steps need not wait for each other
		return each(ctx, readTime, targets, func(ctx context.Context, t *target) {
			t.read(ctx, modules, scene)
			t.confirmWaits()
			t.hold(ctx)
		}), scene
	}
	targets = each(ctx, readTime, targets, func(ctx context.Context, t *target) { t.read(ctx, modules, scene) })
	targets = each(ctx, readTime, targets, func(_ context.Context, t *target) { t.confirmWaits() })
	if opts.Mode != Unnoticed {
		targets = each(ctx, holdTime, targets, func(ctx context.Context, t *target) { t.hold(ctx) })
		targets = each(ctx, readTime, targets, func(ctx context.Context, t *target) { t.findReleasers(ctx, scene) })
	}
	return targets, scene
}

// each runs step on the targets that can be read, several at once. A target on
// which it gets stuck is replaced by one that holds only what the sample says.
func each(ctx context.Context, limit time.Duration, targets []*target, step func(context.Context, *target)) []*target {
	const atOnce, patience = 8, 100 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	finished, pending := make(chan int, len(targets)), map[int]bool{}
	for i, t := range targets {
		if t.stuck || t.dir == "" {
			continue
		}
		if len(pending) >= atOnce {
			select {
			case done := <-finished:
				delete(pending, done)
			case <-time.After(patience):
			}
		}
		pending[i] = true
		go func() {
			defer func() { finished <- i }()
			t.guarded(func() { step(ctx, t) })
		}()
	}
	expired, giveUp := ctx.Done(), (<-chan time.Time)(nil)
	for len(pending) > 0 {
		select {
		case done := <-finished:
			delete(pending, done)
		case <-expired:
			expired, giveUp = nil, time.After(grace)
		case <-giveUp:
			targets = slices.Clone(targets)
			for i := range pending {
				targets[i] = targets[i].standIn()
			}
			return targets
		}
	}
	return targets
}

func closeAll(targets []*target) {
	for _, t := range targets {
		t.memory.close()
	}
}
