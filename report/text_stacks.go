package report

import (
	"cmp"
	"fmt"
	"path"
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
		case s.count > 1 && s.State == "S" && !s.Blamed && len(s.ranks) < 2 && (s.Wait == nil || s.Wait.Holder == 0):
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
		text = "state " + s.State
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

// A row is a frame as it is drawn, or a note in place of several.
type row struct {
	name, where, note string
	user, marked      bool
	source, unnamedIn string
}

func (f Frame) names() (name, where string) {
	module := path.Base(f.Module)
	switch {
	case f.Function == "" && f.Module == "":
		return f.PC.String(), "no module"
	case f.Function == "":
		return "?", module + "+" + f.Offset.String()
	case f.Line != 0:
		return f.ShortName(), fmt.Sprintf("%s:%d", path.Base(f.File), f.Line)
	}
	return f.ShortName(), module
}

// withoutStartup drops the frames with which every thread starts.
func withoutStartup(frames []Frame) []Frame {
	if i := slices.IndexFunc(frames, func(f Frame) bool { return strings.HasPrefix(f.Function, "__libc_start") }); i > 0 {
		frames = frames[:i]
	}
	for len(frames) > 1 {
		f := frames[len(frames)-1]
		starts := f.Function == "_start" || f.Function == "runtime.goexit" || f.Function == "runtime.main"
		if f.User || !starts && (!f.inLibc() || !slices.ContainsFunc(frames, func(inner Frame) bool { return !inner.inLibc() })) {
			break
		}
		frames = frames[:len(frames)-1]
	}
	return frames
}

func (f Frame) inLibc() bool {
	return strings.Contains(f.Module, "/libc.so") || strings.Contains(f.Module, "/ld-musl")
}

// frameRows leaves out the inside of a call to libc, and the interpreter's own frames between Python's.
func frameRows(frames []Frame) (rows []row) {
	if end := slices.IndexFunc(frames, func(f Frame) bool { return !f.inLibc() || f.Signal }); end > 1 && frames[end-1].Function != "" {
		frames = frames[end-1:]
	}
	marked, interpreter := userIndex(frames), ""
	for i, f := range frames {
		if f.Language == "python" {
			interpreter = f.Module
		} else if interpreter != "" && f.Module == interpreter && !f.User {
			continue
		}
		r := row{user: f.User, marked: i == marked, source: f.Source}
		if f.Function == "" {
			r.unnamedIn = path.Base(f.Module)
		}
		r.name, r.where = f.names()
		switch {
		case f.Signal:
			r = row{note: "-- signal handler called --"}
		case f.Guessed:
			r.where += " (guessed)"
		case f.Inlined:
			r.where += " (inlined)"
		}
		if rows = append(rows, r); f.Omitted > 0 {
			rows = append(rows, row{note: fmt.Sprintf("... %d frames not kept", f.Omitted)})
		}
	}
	return rows
}

// foldRecursion counts the repeats of up to eight frames.
func foldRecursion(rows []row) (folded []row) {
	const longestCycle, fewestRepeats = 8, 3
	same := func(a, b row) bool { return a.name == b.name && a.where == b.where && a.note == b.note }
	for len(rows) > 0 {
		cycle, repeats := 1, 0
		for n := 1; n <= longestCycle && repeats < fewestRepeats; n++ {
			end := n
			for end < len(rows) && same(rows[end], rows[end-n]) {
				end++
			}
			cycle, repeats = n, end/n-1
		}
		if repeats < fewestRepeats {
			folded, rows = append(folded, rows[0]), rows[1:]
			continue
		}
		folded = append(append(folded, rows[:cycle]...), row{note: fmt.Sprintf("... recursion: the last %s, %d more times", counted(cycle, "frame"), repeats)})
		rows = rows[cycle*(repeats+1):]
	}
	return folded
}

// briefStack draws at most that many lines around the user's frame, and says whether nothing of note was left out.
func briefStack(frames []Frame, lines int) (p page, whole bool) {
	rows := foldRecursion(frameRows(withoutStartup(frames)))
	if slices.ContainsFunc(rows, func(r row) bool { return r.source != "" }) {
		lines--
	}
	if len(rows) <= lines {
		return drawRows(rows), true
	}
	rows = foldUnnamed(rows)
	marked := slices.IndexFunc(rows, func(r row) bool { return r.marked })
	// Of the library's frames, the call that the user made matters most, then where it has got to.
	if inner := max(1, (lines-1)*2/3, lines-(len(rows)-marked)); marked > inner {
		if inner < 3 {
			rows = rows[marked-inner:]
		} else {
			first := (inner - 1) / 2
			cut := marked - inner + 1
			rows = slices.Replace(rows, first, first+cut, row{note: fmt.Sprintf("... %d frames", cut)})
		}
	}
	return drawRows(rows[:min(len(rows), lines)]), false
}

func foldUnnamed(rows []row) (folded []row) {
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && rows[0].unnamedIn != "" && rows[n].unnamedIn == rows[0].unnamedIn {
			n++
		}
		if folded = append(folded, rows[0]); n > 1 {
			folded[len(folded)-1] = row{note: fmt.Sprintf("... %d unnamed frames in %s", n, rows[0].unnamedIn)}
		}
		rows = rows[n:]
	}
	return folded
}

// withoutTemplates shortens a long C++ name by the arguments of its templates.
func withoutTemplates(name string) string {
	if len(name) <= functionWidth || strings.Contains(name, "operator<") || strings.Contains(name, "operator>") || strings.HasPrefix(name, "<") {
		return name
	}
	var short strings.Builder
	depth := 0
	for _, c := range name {
		if c == '>' && depth > 0 {
			depth--
		}
		if depth == 0 {
			short.WriteRune(c)
		}
		if c == '<' {
			depth++
		}
	}
	return strings.ReplaceAll(short.String(), "<>", "<...>")
}

func drawRows(rows []row) (p page) {
	width := 0
	for _, r := range rows {
		if len(r.name) <= functionWidth {
			width = max(width, len(r.name))
		}
	}
	for _, r := range rows {
		name := shorten(r.name, 3*functionWidth)
		switch {
		case r.note != "":
			p.add(dim, "    %s", r.note)
		case r.marked:
			p.add(accent, "  > %-*s  %s", width, name, r.where)
		case r.user:
			p.add(plain, "    %-*s  %s", width, name, r.where)
		default:
			p.add(dim, "    %-*s  %s", width, name, r.where)
		}
		if r.source != "" {
			p.add(plain, "      | %s", r.source)
		}
	}
	return p
}
