package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Limits of the text; the JSON has the rest.
const (
	mostStacks    = 24
	mostFrames    = 48
	functionWidth = 44
)

// A stackView draws each distinct stack once.
type stackView struct {
	report *Report
	// stacks holds the culprits' first.
	stacks []*sharedStack
}

// A sharedStack is a thread that stands for all with its stack.
type sharedStack struct {
	located
	count int
	ranks []int
	// shown says that the first screen has it, and whole that it has all of it.
	shown, whole bool
}

func (r *Report) newStackView() *stackView {
	type key struct {
		group  int
		blamed bool
	}
	v, index := &stackView{report: r}, map[key]*sharedStack{}
	add := func(t located) {
		s := index[key{t.Group, t.Blamed}]
		if s == nil {
			s = &sharedStack{located: t}
			index[key{t.Group, t.Blamed}], v.stacks = s, append(v.stacks, s)
		}
		if s.count++; t.process.Rank != nil {
			s.ranks = append(s.ranks, *t.process.Rank)
		}
	}
	for _, t := range r.culprits() {
		add(t)
	}
	blamed := len(v.stacks)
	for i := range r.Processes {
		for j := range r.Processes[i].Threads {
			if t := &r.Processes[i].Threads[j]; !t.Blamed && t.State != "Z" && t.State != "X" {
				add(located{t, &r.Processes[i]})
			}
		}
	}
	for _, s := range v.stacks {
		slices.Sort(s.ranks)
		s.ranks = slices.Compact(s.ranks)
	}
	slices.SortStableFunc(v.stacks[blamed:], func(a, b *sharedStack) int { return b.interest() - a.interest() })
	return v
}

func (s *sharedStack) interest() (n int) {
	if s.process.Death != nil && s.process.Death.TID == s.TID {
		n += 8
	}
	if userIndex(s.Frames) >= 0 {
		n += 4
	}
	if s.State != "S" {
		n += 2
	}
	if s.count == 1 {
		n++
	}
	return n
}

// firstScreen draws the culprits in about that many lines.
func (v *stackView) firstScreen(lines int) (p page) {
	const overhead, fewest = 2, 3 // a blank line and a header; frames
	chosen := slices.IndexFunc(v.stacks, func(s *sharedStack) bool { return !s.Blamed })
	if chosen < 0 {
		chosen = len(v.stacks)
	}
	if chosen == 0 && len(v.stacks) > 0 && v.report.Verdict.Kind != GPUFault {
		chosen = 1
	}
	chosen = min(chosen, max(2, lines/(overhead+fewest)))
	for _, s := range v.stacks[:chosen] {
		extras := s.extraLines(2)
		var frames page
		frames, s.whole = briefStack(s.Frames, max(fewest, lines/chosen-overhead-len(extras)))
		s.shown, s.whole = true, s.whole && len(extras) == len(s.extraLines(mostFrames))
		p.section(slices.Concat(s.header(), frames, extras))
	}
	return p
}

// othersLine sums up the threads that the first screen leaves out.
func (v *stackView) othersLine() (p page) {
	const most = 3
	var parts []string
	rest := 0
	for _, s := range v.stacks {
		i := userIndex(s.Frames)
		switch {
		case s.shown:
		case i < 0 || len(parts) == most:
			rest += s.count
		case s.count > 1 && s.State == "S" && !s.Blamed && len(s.ranks) < 2 && (s.Wait == nil || s.Wait.Kind != WaitLock && s.Wait.Kind != WaitJoin && s.Wait.Object != "chan send"):
			parts = append(parts, fmt.Sprintf("%d idle in %s", s.count, shorten(s.Frames[i].ShortName(), functionWidth)))
		default:
			parts = append(parts, fmt.Sprintf("%d in %s", s.count, shorten(s.Frames[i].ShortName(), functionWidth)))
		}
	}
	if rest > 0 {
		parts = append(parts, fmt.Sprintf("%d more below", rest))
	}
	if len(parts) > 0 {
		p.add(plain, "other threads: %s", strings.Join(parts, ", "))
	}
	return p
}

func (v *stackView) details() (p page) {
	drawn, resting := 0, 0
	for i, s := range v.stacks {
		if s.whole {
			continue
		}
		if !s.Blamed && s.State == "S" && s.Goroutine == 0 && userIndex(s.Frames) < 0 && slices.ContainsFunc(s.Frames, func(f Frame) bool { return f.Language == "go" }) {
			resting += s.count
			continue
		}
		if drawn++; drawn > mostStacks {
			p.section(page{{dim, fmt.Sprintf("%d more stacks are in the --json and --html reports", len(v.stacks)-i)}})
			break
		}
		frames := foldRecursion(frameRows(withoutStartup(s.Frames)))
		if cut := len(frames) - mostFrames; cut > 1 {
			frames = slices.Replace(frames, mostFrames*2/3, mostFrames*2/3+cut, row{note: fmt.Sprintf("... %d more frames", cut)})
		}
		p.section(slices.Concat(s.header(), drawRows(frames), s.extraLines(mostFrames)))
	}
	if resting > 0 {
		p.section(page{{dim, counted(resting, "idle thread") + " of Go's runtime"}})
	}
	return p
}

func (s *sharedStack) header() (p page) {
	who := s.Label(s.process)
	switch {
	case len(s.ranks) > 1:
		who += fmt.Sprintf(" and %d more, in %s", s.count-1, Group{Ranks: s.ranks}.RankList())
	case s.count > 1:
		who += fmt.Sprintf(" and %d more", s.count-1)
	}
	if s.process.Host != "" {
		who += " on " + s.process.Host
	}
	p.add(bold, "%s · %s", who, s.doing())
	return p
}

func (s *sharedStack) doing() string {
	a, text := s.Activity, ""
	switch death := s.process.Death; {
	case death != nil && death.TID == s.TID:
		return "died of " + death.Signal
	case s.TID == 0 && s.Wait != nil:
		return s.Wait.Object
	case s.State == "R":
		if text = "running"; a.Window > 0 {
			text += fmt.Sprintf(", %.0f%% of the time", 100*a.Load)
		}
	case s.State == "T" || s.State == "t":
		text = "stopped"
	case s.State == "D":
		text = "uninterruptible in " + cmp.Or(s.Wchan, s.Syscall, "the kernel")
	case s.State == "S":
		if text = "asleep"; s.Syscall != "" || s.Wchan != "" {
			text += " in " + cmp.Or(s.Syscall, s.Wchan)
		}
		if s.Wait != nil && s.Wait.Object != "" && !strings.HasPrefix(s.Wait.Object, "the futex at") {
			text += " on " + shorten(s.Wait.Object, 60)
		}
	default:
		text = "state " + strings.ReplaceAll(s.State, "?", "not known")
	}
	switch {
	case s.State == "R":
	case a.Wakeups > 0 && (a.Still == 0 || s.Wait != nil && s.Wait.Timed):
		text += fmt.Sprintf(", woke %s in %v", counted(a.Wakeups, "time"), a.Window)
	case a.Still > 0:
		text += fmt.Sprintf(" for at least %v", a.Still)
	}
	if s.HoldsGIL {
		text += ", holds the GIL"
	}
	return text
}

// extraLines follow a stack: where it was sampled, the kernel's side, and why it is incomplete.
func (s *sharedStack) extraLines(mostKernelFrames int) (p page) {
	const mostSamples = 3
	total := 0
	for _, sample := range s.Samples {
		total += sample.Count
	}
	var places []string
	for _, sample := range s.Samples[:min(len(s.Samples), mostSamples)] {
		name, where := sample.names()
		places = append(places, fmt.Sprintf("%d of %d in %s (%s)", sample.Count, total, shorten(name, functionWidth), where))
	}
	if len(places) > 0 {
		p.add(plain, "    samples: %s", strings.Join(places, ", "))
	}
	if s.State == "D" || s.Wait != nil && s.Wait.Kind == WaitGPU {
		for _, line := range s.KernelStack[:min(len(s.KernelStack), mostKernelFrames)] {
			p.add(dim, "    kernel: %s", line)
		}
	}
	if s.StackError != "" {
		p.add(dim, "    (incomplete: %s)", s.StackError)
	}
	return p
}
