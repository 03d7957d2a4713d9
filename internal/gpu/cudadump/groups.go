package cudadump

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/gpu/gpudebug"
	"github.com/hangwatch/hangwatch/internal/lang/usercode"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// maxStacks is how many of a kernel's groups a report keeps.
	maxStacks = 16
	// mostCandidates bounds the groups with which a cut stack is compared.
	mostCandidates = 64
)

// A launch is one run of a kernel.
type launch struct {
	name        string
	grid, block report.Size
	running     bool
	// detail is what the driver adds to the name of its exception.
	detail  string
	groups  []*group
	byPlace map[place]*group
	byKey   map[string]*group
}

func newLaunch() *launch { return &launch{byPlace: map[place]*group{}, byKey: map[string]*group{}} }

// A group is the threads of a launch that stand at the same lines.
type group struct {
	frames    []report.Frame
	exception exception
	atBarrier bool
	// cut says that its outer frames are not known.
	cut            bool
	warps, threads int
	// first and last are its lowest and highest threads.
	first, last member
}

// A member is a thread, numbered along x, then y, then z.
type member struct{ block, thread int }

func (l *launch) member(block, thread report.Size) member {
	number := func(index, size report.Size) int { return index[0] + size[0]*(index[1]+size[1]*index[2]) }
	return member{number(block, l.grid), number(thread, l.block)}
}

func byNumber(a, b member) int {
	return cmp.Or(cmp.Compare(a.block, b.block), cmp.Compare(a.thread, b.thread))
}

func (g *group) add(m member) { g.join(&group{threads: 1, first: m, last: m}) }

func (g *group) join(other *group) {
	if g.threads == 0 || byNumber(other.first, g.first) < 0 {
		g.first = other.first
	}
	if g.threads == 0 || byNumber(other.last, g.last) > 0 {
		g.last = other.last
	}
	g.threads += other.threads
	g.warps += other.warps
}

// key leaves out the addresses of named frames, as threads in one loop stop all over it.
// Barriers are told apart even without lines: threads at two of them wait for each other.
func (g *group) key(frames []report.Frame) string {
	var key strings.Builder
	fmt.Fprintln(&key, g.exception, g.atBarrier, g.cut)
	for i, f := range frames {
		if isBarrier := g.atBarrier && i == 0; isBarrier || f.Function == "" {
			fmt.Fprint(&key, f.PC)
		}
		fmt.Fprintln(&key, f.Function, f.File, f.Line)
	}
	return key.String()
}

// group returns the launch's group that is like g, which is g itself if it is the first.
func (l *launch) group(g *group) *group {
	key := g.key(g.frames)
	if l.byKey[key] == nil {
		l.byKey[key] = g
		l.groups = append(l.groups, g)
	}
	return l.byKey[key]
}

func (l *launch) faulted() bool {
	return slices.ContainsFunc(l.groups, func(g *group) bool { return g.exception != 0 })
}

// foldInlined joins the threads inside an inlined call to those on the line that makes it. They are in one loop, and neither stands apart.
func (l *launch) foldInlined() {
	l.groups = slices.DeleteFunc(l.groups, func(g *group) bool {
		inlined := slices.IndexFunc(g.frames, func(f report.Frame) bool { return !f.Inlined })
		for ; inlined > 0 && g.exception == 0 && !g.atBarrier; inlined-- {
			if caller := l.byKey[g.key(g.frames[inlined:])]; caller != nil {
				caller.join(g)
				return true
			}
		}
		return false
	})
}

// foldCut joins threads whose callers are not known to the largest group that stands at the same lines. Nothing says that they stand apart.
func (l *launch) foldCut() {
	var whole, cut []*group
	for _, g := range l.groups {
		if g.cut {
			cut = append(cut, g)
		} else {
			whole = append(whole, g)
		}
	}
	slices.SortStableFunc(whole, func(a, b *group) int { return b.threads - a.threads })
	candidates := whole[:min(len(whole), mostCandidates)]
	cut = slices.DeleteFunc(cut, func(g *group) bool {
		i := slices.IndexFunc(candidates, g.standsWith)
		if i >= 0 {
			candidates[i].join(g)
		}
		return i >= 0
	})
	l.groups = slices.Concat(whole, cut)
}

// standsWith reports whether other's stack ends in the lines of g's, leaving aside inlined calls.
func (g *group) standsWith(other *group) bool {
	outlined := func(g *group) []report.Frame {
		return g.frames[max(0, slices.IndexFunc(g.frames, func(f report.Frame) bool { return !f.Inlined })):]
	}
	mine, others := outlined(g), outlined(other)
	sameState := g.exception == other.exception && g.atBarrier == other.atBarrier
	return sameState && len(others) >= len(mine) && g.key(mine) == g.key(others[:len(mine)])
}

// suspicion is highest for the threads that the others wait for.
func (g *group) suspicion() int {
	switch {
	case g.exception != 0:
		return 2
	case g.atBarrier:
		return 0
	}
	return 1
}

func (c *census) kernels() []report.Kernel {
	var faulted, others []report.Kernel
	for _, l := range c.launches {
		if l.faulted() {
			faulted = append(faulted, l.kernel())
		} else if l.running || len(l.groups) > 0 {
			others = append(others, l.kernel())
		}
	}
	return append(faulted, others...)
}

func (l *launch) kernel() report.Kernel {
	l.foldInlined()
	l.foldCut()
	slices.SortFunc(l.groups, func(a, b *group) int {
		return cmp.Or(b.suspicion()-a.suspicion(), a.threads-b.threads, byNumber(a.first, b.first))
	})
	k := report.Kernel{Name: cmp.Or(l.name, UnknownKernel), SeenBy: report.SeenInDump, Grid: l.grid, Block: l.block}
	if l.faulted() {
		if k.Fault = l.groups[0].exception.String(); l.detail != "" {
			k.Fault += " (" + l.detail + ")"
		}
	}
	for _, g := range l.groups {
		k.WaveCount += g.warps
	}
	judge := usercode.New(usercode.Process{})
	for _, g := range shortList(l.groups) {
		judge.Mark(g.frames)
		stack := report.WaveStack{Count: g.warps, Threads: g.threads, Which: l.which(g), Frames: g.frames}
		switch {
		case g.atBarrier:
			stack.Hint = gpudebug.BarrierHint
		case g.exception == 0:
			stack.Hint = gpudebug.Hint(k.Name, g.frames)
		}
		k.Stacks = append(k.Stacks, stack)
	}
	return k
}

// shortList keeps the first groups, and counts the threads of the rest in one with no frames.
func shortList(groups []*group) []*group {
	if len(groups) <= maxStacks {
		return groups
	}
	rest := &group{frames: []report.Frame{}}
	for _, g := range groups[maxStacks-1:] {
		rest.join(g)
	}
	return append(groups[:maxStacks-1], rest)
}

// which names a group's threads if they are a run within one block, and else the first of them.
func (l *launch) which(g *group) string {
	if g.threads == 0 || len(g.frames) == 0 || slices.Contains(l.block[:], 0) || slices.Contains(l.grid[:], 0) {
		return ""
	}
	block, first := index(g.first.block, l.grid), index(g.first.thread, l.block)
	switch {
	case g.threads == 1:
		return fmt.Sprintf("block %s, thread %s", block, first)
	case g.first.block == g.last.block && g.last.thread-g.first.thread+1 == g.threads:
		return fmt.Sprintf("block %s, threads %s-%s", block, first, index(g.last.thread, l.block))
	}
	return fmt.Sprintf("from block %s, thread %s", block, first)
}

// index turns a number back into as many coordinates as size has.
func index(number int, size report.Size) string {
	x, y, z := number%size[0], number/size[0]%size[1], number/size[0]/size[1]
	switch {
	case size[2] > 1:
		return fmt.Sprintf("(%d,%d,%d)", x, y, z)
	case size[1] > 1:
		return fmt.Sprintf("(%d,%d)", x, y)
	}
	return fmt.Sprint(x)
}
