// Package symbolize turns the addresses of stacks into functions, files and lines.
package symbolize

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// grace is how long symbol tables, which are quick to read, may take past the deadline.
	grace = 100 * time.Millisecond
	// maxOpening bounds the descriptors in use at one time.
	maxOpening = 4
)

// Options configure a [Symbolizer].
type Options struct {
	// NoLines leaves DWARF unread.
	NoLines bool
}

// A Symbolizer remembers what it has looked up, and is safe for concurrent use.
// It must not be used after the [module.Set] of its stacks is closed.
type Symbolizer struct {
	opts    Options
	opening chan struct{}

	mu    sync.Mutex
	files map[*module.File]*file
	gaps  []report.Gap
}

// New returns a symbolizer.
func New(opts Options) *Symbolizer {
	return &Symbolizer{opts: opts, opening: make(chan struct{}, maxOpening), files: map[*module.File]*file{}}
}

// A Stack is a thread's frames, and the process that they are in.
type Stack struct {
	Space  *module.Space
	Frames []unwind.Frame
}

// A batch is the addresses that are wanted from one mapping.
type batch struct {
	space   *module.Space
	mapping module.Mapping
	addrs   []uint64 // sorted
	// answer is replaced as more becomes known.
	answer atomic.Pointer[answer]
}

type answer struct {
	bias uint64
	// calls has, for each address, the inlined calls and then the function.
	calls [][]report.Frame
	final bool
}

// A place is a frame's address, as a batch has it.
type place struct {
	space *module.Space
	addr  uint64
}

func placeOf(stack Stack, f unwind.Frame) place {
	if f.Return {
		return place{stack.Space, f.PC - 1}
	}
	return place{stack.Space, f.PC}
}

// Stacks returns the frames of each stack, with one more for each inlined call.
// When ctx ends it returns with what it has by then.
func (s *Symbolizer) Stacks(ctx context.Context, stacks []Stack) [][]report.Frame {
	batches, batchOf := collect(stacks)
	s.run(ctx, batches)

	answers := make(map[*batch]*answer, len(batches))
	for _, b := range batches {
		if answers[b] = b.answer.Load(); !answers[b].final {
			s.addGap(lateGap(b.mapping.Path))
		}
	}
	result := make([][]report.Frame, len(stacks))
	for i, stack := range stacks {
		const roomForInlined = 8
		frames := make([]report.Frame, 0, len(stack.Frames)+min(len(stack.Frames), roomForInlined))
		for _, f := range stack.Frames {
			at := placeOf(stack, f)
			b := batchOf[at]
			frames = appendCalls(frames, f, at.addr, b, answers[b])
		}
		result[i] = slices.Clip(frames)
	}
	return result
}

// collect sorts the stacks' addresses into batches. An unmapped address has a nil one.
func collect(stacks []Stack) (batches []*batch, batchOf map[place]*batch) {
	batchOf = map[place]*batch{}
	byMapping := map[place]*batch{}
	for _, stack := range stacks {
		for _, f := range stack.Frames {
			at := placeOf(stack, f)
			if _, seen := batchOf[at]; seen || stack.Space == nil {
				continue
			}
			mapping, ok := stack.Space.Find(at.addr)
			if !ok {
				continue
			}
			key := place{stack.Space, mapping.Start}
			b := byMapping[key]
			if b == nil {
				b = &batch{space: stack.Space, mapping: mapping}
				b.answer.Store(&answer{bias: mapping.Start - mapping.Offset})
				byMapping[key], batches = b, append(batches, b)
			}
			batchOf[at], b.addrs = b, append(b.addrs, at.addr)
		}
	}
	for _, b := range batches {
		slices.Sort(b.addrs)
	}
	return batches, batchOf
}

// run works on all batches at once. One that is stuck in a file is left behind.
func (s *Symbolizer) run(ctx context.Context, batches []*batch) {
	done := make(chan struct{}, len(batches))
	for _, b := range batches {
		release := b.space.Hold()
		go func() {
			s.resolve(ctx, b)
			release()
			done <- struct{}{}
		}()
	}
	expired, late := ctx.Done(), (<-chan time.Time)(nil)
	for left := len(batches); left > 0; {
		select {
		case <-done:
			left--
		case <-expired:
			expired, late = nil, time.After(grace)
		case <-late:
			return
		}
	}
}

func appendCalls(frames []report.Frame, f unwind.Frame, addr uint64, b *batch, a *answer) []report.Frame {
	first := len(frames)
	if b != nil && a.calls != nil {
		i, _ := slices.BinarySearch(b.addrs, addr)
		frames = append(frames, a.calls[i]...)
	} else {
		frames = append(frames, report.Frame{})
	}
	for i := first; i < len(frames); i++ {
		call := &frames[i]
		call.PC, call.Guessed, call.Inlined = report.Address(f.PC), f.Guessed, i < len(frames)-1
		if b != nil && b.mapping.Path != "" {
			call.Module, call.Offset = b.mapping.Path, report.Address(f.PC-a.bias)
		}
	}
	last := &frames[len(frames)-1]
	last.Signal, last.Omitted = f.Signal, f.Omitted
	return frames
}
