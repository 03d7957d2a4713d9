// Package goroutine reads the goroutines of a Go process from its memory.
//
// It sends no signal, and needs neither a symbol table nor DWARF: the runtime's
// variables are found through the code that uses them, and the offsets of its
// fields come from the type descriptors that every Go program carries.
package goroutine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// Max is the most goroutines that [Read] returns.
	Max = 10_000
	// maxExamined bounds the records that are looked at, those of dead goroutines included.
	maxExamined = 250_000
	// maxTries is how often a goroutine that moves is read.
	maxTries = 4
	// maxChannels bounds the cases of a select.
	maxChannels = 64
)

// ErrCut is wrapped by the error that comes with a list that is not complete.
var ErrCut = errors.New("too many goroutines")

// A G is a goroutine.
type G struct {
	ID int
	// State is "running", "runnable", "syscall" or "waiting". A cgo call is a "syscall".
	State string
	// WaitReason is the runtime's own wording, such as "chan receive".
	WaitReason string
	// TID is the thread that runs it or its system call, in the process's pid namespace; else 0.
	TID int
	// Frames is nil while it runs, and when it kept moving as it was read.
	Frames []unwind.Frame
	// System says that it does the runtime's work, not the program's.
	System bool
	// Channels are the addresses of those that it is parked on.
	Channels []uint64
	// Wait is nil unless it is parked. [Link] adds those who can end it.
	Wait *report.Wait
	// Descriptor is set while it is parked on one.
	Descriptor *Descriptor
	// Start is the function that it began in, and Creator the id of the goroutine that started it, or 0.
	Start   string
	Creator int
	// Test is the name of the test or subtest that it was started to run.
	Test string

	process *process
	needs   []need
	onPipe  bool // its channels are those of an io.Pipe
	// testSignal is the channel on which its test reports its end.
	testSignal uint64
	stack      bounds
	// suspended is the stack of a running goroutine whose thread is on the system stack.
	suspended []unwind.Frame
}

type bounds struct{ low, high uint64 }

func (b bounds) holds(sp uint64) bool { return b.low <= sp && sp <= b.high }

// Read returns the live goroutines in order of id, or nil and no error when the
// program is not written in Go. If there are more than [Max], it returns those
// on threads and the oldest others, with an error that wraps [ErrCut].
// It resets mem, as it reads each goroutine twice to see that it held still.
func Read(space *module.Space, mem *memory.Cache) ([]G, error) {
	exe := space.Executable()
	if exe == nil {
		return nil, nil
	}
	if !exe.IsGo() {
		if version := goVersion(exe); version != "" {
			return nil, fmt.Errorf("%s: goroutines are read from Go 1.20 and later", version)
		}
		return nil, nil
	}
	p, err := newProcess(space, mem, exe)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmp.Or(goVersion(exe), "Go of an unknown version"), err)
	}
	records, cut := p.live()
	gs := p.steady(records)
	slices.SortFunc(gs, func(a, b G) int { return cmp.Compare(a.ID, b.ID) })
	return gs, cut
}

// live returns the records of the goroutines that are to be read.
func (p *process) live() (records []record, cut error) {
	var parked []record
	for i := range min(p.count, maxExamined) {
		switch r := p.record(p.word(p.all + 8*i)); {
		case r.state == "":
		case r.tid != 0:
			records = append(records, r)
		default:
			parked = append(parked, r)
		}
	}
	slices.SortFunc(parked, func(a, b record) int { return cmp.Compare(a.id, b.id) })
	records = append(records, parked...)
	found := len(records)
	records = records[:min(found, Max)]
	switch {
	case p.count > maxExamined:
		cut = fmt.Errorf("%w: read %d of up to %d", ErrCut, len(records), p.count)
	case found > Max:
		cut = fmt.Errorf("%w: read %d of %d", ErrCut, Max, found)
	}
	return records, cut
}

// steady unwinds the goroutines, and keeps a stack only if a second look
// finds the same. One that moves meanwhile can seem to make calls that it never made.
func (p *process) steady(records []record) []G {
	var gs []G
	for try := 1; len(records) > 0; try++ {
		p.mem.Reset()
		read := make([]G, len(records))
		for i, r := range records {
			read[i] = p.goroutine(r)
		}
		p.mem.Reset()
		var moved []record
		for i, before := range records {
			switch now := p.record(before.addr); {
			case now == before && p.sameStack(now, read[i].Frames):
				gs = append(gs, read[i])
			case now.state == "": // it has ended
			case try < maxTries:
				moved = append(moved, now)
			default:
				gs = append(gs, p.withoutStack(now))
			}
		}
		records = moved
	}
	return gs
}

func (p *process) sameStack(r record, frames []unwind.Frame) bool {
	return r.state == "running" || slices.Equal(frames, p.frames(r))
}

func (p *process) withoutStack(r record) G {
	start := p.functionAt(r.start)
	g := G{ID: int(r.id), State: r.state, TID: r.tid, Start: start, stack: r.stack, process: p}
	if p.g.creator != 0 {
		g.Creator = int(p.word(r.addr + p.g.creator))
	}
	p.readTest(&g)
	g.System = inRuntime(start) && !hostsProgram(start)
	if r.state == "waiting" {
		g.WaitReason = p.waitReason(r.reason)
	}
	return g
}

func (p *process) goroutine(r record) G {
	g := p.withoutStack(r)
	if r.state == "running" {
		g.suspended = p.suspended(r)
		return g
	}
	g.Frames = p.frames(r)
	if r.state == "waiting" {
		g.Channels = p.channels(r)
	}
	switch start := p.functionAt(r.start); {
	case len(g.Frames) == 1 && p.functionAt(g.Frames[0].PC) == "runtime.goexit":
		// A C thread that once called Go keeps a goroutine, which is no part of its stack.
		g.Frames, g.System = nil, true
	case start != "runtime.main" && hostsProgram(start) && len(g.Frames) > 0:
		g.System = !slices.ContainsFunc(g.Frames, func(f unwind.Frame) bool { return !inRuntime(p.functionAt(f.PC - 1)) })
	}
	if r.state == "waiting" && !g.System {
		p.readWait(&g, r)
	}
	return g
}

func inRuntime(function string) bool {
	for _, prefix := range []string{"runtime.", "runtime/internal/", "internal/", "os/signal.", "unique."} {
		if strings.HasPrefix(function, prefix) {
			return true
		}
	}
	return false
}

// hostsProgram reports whether a goroutine that the runtime starts at a
// function may run the program's code.
func hostsProgram(start string) bool {
	switch start {
	case "runtime.main", "runtime.corostart", "runtime.runfinq", "runtime.runFinalizers", "runtime.runCleanups":
		return true
	}
	return false
}
