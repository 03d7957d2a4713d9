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
	// user is the index of the user's innermost frame, or -1.
	user int
	// call is the one in which the table of ranks says that it waits.
	call string
	// shown says that the first screen has it, and rest is what that had no room for.
	shown bool
	rest  page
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
			s = &sharedStack{located: t, user: userIndex(t.Frames)}
			index[key{t.Group, t.Blamed}], v.stacks = s, append(v.stacks, s)
		}
		if s.count++; t.process.Rank != nil {
			s.ranks = append(s.ranks, *t.process.Rank)
		}
	}
	for _, t := range r.culprits() {
		add(t)
	}
	blamed, calls := len(v.stacks), r.waitingSets()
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
		if len(s.ranks) > 0 && s.TID == s.process.PID && s.user >= 0 {
			s.call = awaitedCall(calls, s)
		}
	}
	slices.SortStableFunc(v.stacks[blamed:], func(a, b *sharedStack) int { return b.interest() - a.interest() })
	return v
}

func (s *sharedStack) interest() (n int) {
	if s.process.Death != nil && s.process.Death.TID == s.TID {
		n += 8
	}
	if s.user >= 0 {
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
		const kernelFrames = 2
		extras := s.extraLines(kernelFrames)
		rows, inside, outside := abridge(rowsOf(s.located), max(fewest, lines/chosen-overhead-len(extras)))
		p.section(slices.Concat(s.header(), drawRows(rows), extras))

		s.shown, s.rest = true, drawRows(withoutMiddle(inside))
		if len(inside) > 0 && len(outside) > 0 {
			s.rest.add(dim, "    ... the frames shown above")
		}
		s.rest = append(s.rest, drawRows(withoutMiddle(outside))...)
		if kernel := s.kernelLines(mostFrames); len(kernel) > kernelFrames {
			s.rest = append(s.rest, kernel[kernelFrames:]...)
		}
	}
	return p
}

// othersLine sums up the threads that the first screen leaves out.
func (v *stackView) othersLine() (p page) {
	const most = 3
	var parts []string
	rest := 0
	for _, s := range v.stacks {
		switch {
		case s.shown:
		case s.user < 0, len(parts) == most, v.isInTable(s):
			rest += s.count
		case s.isIdlePool():
			parts = append(parts, fmt.Sprintf("%d idle in %s", s.count, shorten(s.Frames[s.user].ShortName(), functionWidth)))
		default:
			parts = append(parts, fmt.Sprintf("%d in %s", s.count, shorten(s.Frames[s.user].ShortName(), functionWidth)))
		}
	}
	if rest > 0 && len(parts) > 0 {
		parts = append(parts, fmt.Sprintf("%d more below", rest))
	} else if rest > 0 {
		parts = append(parts, fmt.Sprintf("%d, below", rest))
	}
	if len(parts) > 0 {
		p.add(plain, "other threads: %s", strings.Join(parts, ", "))
	}
	return p
}

func (v *stackView) isInTable(s *sharedStack) bool {
	return len(v.report.Ranks) > 0 && len(s.ranks) > 0 && s.TID == s.process.PID
}

func (s *sharedStack) isIdlePool() bool {
	if s.count == 1 || s.State != "S" || s.Blamed || len(s.ranks) > 1 {
		return false
	}
	return s.Wait == nil || s.Wait.ForWork || s.Wait.Listening ||
		slices.Contains([]WaitKind{WaitEvent, WaitReceive, WaitSemaphore, WaitSignal, WaitPoll, WaitSleep}, s.Wait.Kind)
}

// details draws what the first screen has not.
func (v *stackView) details() (p page) {
	var serving []*sharedStack
	drawn, undrawn := 0, 0
	serves := v.servesOnly()
	for _, s := range v.stacks {
		switch {
		case s.shown && len(s.rest) > 0:
			p.section(append(page{{bold, "the other frames of " + s.Label(s.process)}}, s.rest...))
		case s.shown:
		case serves(s):
			serving = append(serving, s)
		case drawn == mostStacks:
			undrawn++
		default:
			drawn++
			p.section(slices.Concat(s.header(), drawRows(withoutMiddle(rowsOf(s.located))), s.extraLines(mostFrames)))
		}
	}
	if undrawn > 0 {
		p.section(page{{dim, fmt.Sprintf("%d more stacks are in the --json and --html reports", undrawn)}})
	}
	p.section(servingLines(serving))
	return p
}

// servesOnly returns a test for the sleeping threads of runtimes, frameworks and launchers that have no part in the verdict.
func (v *stackView) servesOnly() func(*sharedStack) bool {
	inChain := map[int]bool{}
	for _, link := range v.report.Verdict.Chain {
		inChain[link.WaiterTID], inChain[link.HolderTID] = true, true
	}
	// Where no frame is known to be the user's, any may be.
	hasUsers := map[*Process]bool{}
	for _, s := range v.stacks {
		hasUsers[s.process] = hasUsers[s.process] || s.user >= 0
	}
	return func(s *sharedStack) bool {
		isOfInterest := s.Blamed || s.user >= 0 || s.State != "S" || inChain[s.TID] || s.TID == 0 || s.Goroutine != 0
		isRanksOwn := s.TID == s.process.PID && s.process.Rank != nil
		if isOfInterest || isRanksOwn {
			return false
		}
		isBackground := hasUsers[s.process] && s.TID != s.process.PID
		return isBackground || len(v.report.Ranks) > 0 || slices.ContainsFunc(s.Frames, func(f Frame) bool { return f.Language == "go" })
	}
}

// servingLines gives each such stack one line, and Go's runtime one in all.
func servingLines(stacks []*sharedStack) (p page) {
	const most = 12
	ofGo, unlisted := 0, 0
	for _, s := range stacks {
		switch {
		case slices.ContainsFunc(s.Frames, func(f Frame) bool { return f.Language == "go" }):
			ofGo += s.count
		case len(p) == most:
			unlisted += s.count
		default:
			p.add(dim, "  %s%s", s.who(), s.restingPlace())
		}
	}
	if unlisted > 0 {
		p.add(dim, "  %d more", unlisted)
	}
	if len(p) > 0 {
		p = append(page{{bold, "asleep in libraries, with none of your code; the --json and --html reports have their stacks"}}, p...)
	}
	if ofGo > 0 {
		p.add(dim, "%s of Go's runtime", counted(ofGo, "idle thread"))
	}
	return p
}

func (s *sharedStack) restingPlace() string {
	i := slices.IndexFunc(s.Frames, Frame.isPython)
	if i < 0 {
		i = slices.IndexFunc(s.Frames, func(f Frame) bool {
			return f.Function != "" && !f.isHashed() && !f.inLibc() && !strings.HasPrefix(f.Function, "std::") && f.Function[0] != '_'
		})
	}
	if i < 0 {
		return ""
	}
	name, where := s.Frames[i].names()
	return " · " + shorten(name, 2*functionWidth) + " (" + where + ")"
}

func (s *sharedStack) header() page { return page{{bold, s.who() + " · " + s.doing()}} }

func (s *sharedStack) who() string {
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
	return who
}

func (s *sharedStack) doing() string {
	a, text := s.Activity, ""
	switch death := s.process.Death; {
	case death != nil && death.TID == s.TID:
		return "died of " + death.Signal
	case s.call != "": // whether its library polls or sleeps
		return "waits in " + s.call
	case s.Task != 0 && s.Wait != nil && s.Wait.Object != "":
		return "awaits " + s.Wait.Object
	case s.Task != 0:
		return "suspended"
	case s.TID == 0 && s.Wait != nil:
		return cmp.Or(s.Wait.Object, string(s.Wait.Kind))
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
	isTimed := s.Wait != nil && s.Wait.Timed
	wakes := a.Still == 0 || isTimed
	switch {
	case s.State == "R":
	case a.Wakeups > 0 && wakes:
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
	if len(places) > 0 && s.call == "" {
		p.add(plain, "    samples: %s", strings.Join(places, ", "))
	}
	p = append(p, s.kernelLines(mostKernelFrames)...)
	if s.StackError != "" {
		p.add(dim, "    (incomplete: %s)", s.StackError)
	}
	return p
}

// kernelLines draws the kernel's side of a stack, where the wait is the kernel's.
func (s *sharedStack) kernelLines(most int) (p page) {
	if inDriver := s.Wait != nil && s.Wait.Kind == WaitGPU; inDriver || s.State == "D" {
		for _, line := range s.KernelStack[:min(len(s.KernelStack), most)] {
			p.add(dim, "    kernel: %s", line)
		}
	}
	return p
}
