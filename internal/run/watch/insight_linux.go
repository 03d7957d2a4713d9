package watch

import (
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// looksPerLimit is how often the processes are looked into in the length of a limit, which so fires up to a tenth late.
	looksPerLimit = 10
	// lookTime bounds one look.
	lookTime = 2 * time.Second
)

// insight is what the processes have shown of themselves that their output has not.
type insight struct {
	tree *procpoll.Sample
	// cost is how long the last look took.
	cost time.Duration

	// buffers holds each process's unflushed text at buffersAt, and printed is when that was last found to have grown.
	buffers            map[int]string
	buffersAt, printed time.Time

	// tests are those that ran at testsAt, the oldest first, and ended those that ran at an earlier look.
	tests   []seenTest
	testsAt time.Time
	ended   []report.TestResult
	// ranTests has an entry for each harness that was seen, which is true once it has run a test itself.
	ranTests map[int]bool
	noticed  bool

	// stale is when the announced test began, if its end was found in a filter's buffer, and checked when one was last looked for.
	stale, checked time.Time
}

// lookInside reads from the processes what the limits need and the output does not tell. It returns when to call it again.
func (r *run) lookInside(now time.Time) time.Time {
	next := now.Add(time.Hour)
	if r.cfg.Idle > 0 {
		if !now.Before(r.buffersDue()) {
			r.lookAtBuffers()
		}
		next = r.buffersDue()
	}
	if r.cfg.TestTimeout > 0 {
		if name, since := r.announcedTest(); name != "" && !now.Before(r.staleDue(since)) {
			r.checkAnnounced(name, since)
		}
		if !now.Before(r.testsDue()) {
			r.lookAtTests()
		}
		next = earliest(next, r.testsDue())
		if name, since := r.announcedTest(); name != "" {
			next = earliest(next, r.staleDue(since))
		}
	}
	return next
}

// pause returns the time between two looks. It grows with their cost, so that they take little of a processor.
func (in *insight) pause(limit time.Duration) time.Duration {
	const longest, share = 5 * time.Second, 20
	return max(shortWindow, min(limit/looksPerLimit, longest), min(share*in.cost, limit/4))
}

// buffersDue returns when to read the buffers next: only in a silence, and at the latest when --idle is about to fire.
func (r *run) buffersDue() time.Time {
	since, looked := r.silentSince(), r.insight.buffersAt
	due := latest(since, looked).Add(r.insight.pause(r.cfg.Idle))
	if deadline := since.Add(r.cfg.Idle); looked.Before(deadline) {
		return earliest(due, deadline)
	}
	return due
}

// lookAt lists the tree anew, and returns what read makes of it.
func lookAt[T any](r *run, read func(*procpoll.Sample) T) (found T) {
	type result struct {
		tree  *procpoll.Sample
		found T
	}
	began, tree, previous := time.Now(), r.tree, r.insight.tree
	got, ok := stall.Within(lookTime, func() result {
		sample := tree.List(previous)
		return result{sample, read(sample)}
	})
	if r.insight.cost = time.Since(began); ok {
		r.insight.tree = got.tree
	}
	return got.found
}

// readBuffers returns, by pid, the text that the tree has printed and not flushed. It is nil if the look took too long.
func (r *run) readBuffers() map[int]string {
	outputs, modules := r.outputs, r.modules
	return lookAt(r, func(tree *procpoll.Sample) map[int]string { return outputs.of(tree).Unflushed(modules) })
}

func (r *run) lookAtBuffers() {
	in := &r.insight
	in.buffersAt = time.Now()
	buffers := r.readBuffers()
	if buffers == nil {
		return
	}
	for pid, text := range buffers {
		added := capture.Added(in.buffers[pid], text)
		counts := r.cfg.Progress == nil || output.HasLine(added, r.cfg.Progress)
		if added != "" && counts {
			in.printed = in.buffersAt
		}
	}
	in.buffers = buffers
}
