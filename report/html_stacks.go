package report

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// htmlOpenStacks is how many stacks start unfolded.
const htmlOpenStacks = 8

// An htmlStack is the threads of one group that are all blamed, or all not.
type htmlStack struct {
	thread   *Thread
	process  *Process
	count    int
	names    []string
	tids     []int
	ranks    []int
	routines []int
	// own is the innermost frame of the user's, or else the innermost.
	own Frame
}

func htmlStacks(r *Report) []*htmlStack {
	type key struct {
		group  int
		blamed bool
	}
	var stacks []*htmlStack
	byKey := map[key]*htmlStack{}
	for n := range r.Processes {
		process := &r.Processes[n]
		for i := range process.Threads {
			t := &process.Threads[i]
			s := byKey[key{t.Group, t.Blamed}]
			if s == nil || t.Group < 0 || t.Group >= len(r.Groups) {
				s = &htmlStack{thread: t, process: process}
				if len(t.Frames) > 0 {
					s.own = t.Frames[max(userIndex(t.Frames), 0)]
				}
				byKey[key{t.Group, t.Blamed}], stacks = s, append(stacks, s)
			}
			s.add(process, t)
		}
	}
	for _, s := range stacks {
		slices.Sort(s.names)
		slices.Sort(s.ranks)
		s.names, s.ranks = slices.Compact(s.names), slices.Compact(s.ranks)
	}
	slices.SortStableFunc(stacks, func(a, b *htmlStack) int {
		return cmp.Or(htmlTrueFirst(a.thread.Blamed, b.thread.Blamed), htmlTrueFirst(a.own.User, b.own.User))
	})
	return stacks
}

func (s *htmlStack) add(process *Process, t *Thread) {
	s.count++
	if t.Name != "" {
		s.names = append(s.names, t.Name)
	}
	if t.TID != 0 {
		s.tids = append(s.tids, t.TID)
	}
	if t.Goroutine != 0 {
		s.routines = append(s.routines, t.Goroutine)
	}
	if process.Rank != nil {
		s.ranks = append(s.ranks, *process.Rank)
	}
}

func (s *htmlStack) title() string {
	if s.count == 1 {
		return s.thread.Label(s.process)
	}
	title := counted(s.count, "thread")
	if s.thread.Task != 0 {
		title = counted(s.count, "task")
	} else if len(s.tids) == 0 {
		title = counted(s.count, "goroutine")
	}
	if len(s.ranks) > 0 {
		title += " of " + Group{Ranks: s.ranks}.RankList()
	}
	return title
}

// about describes the first thread, and lists the others.
func (s *htmlStack) about() string {
	t := s.thread
	parts := []string{"pid " + strconv.Itoa(s.process.PID)}
	add := func(label, value string) {
		if value != "" {
			parts = append(parts, label+value)
		}
	}
	add("", strings.Join(s.process.Argv[:min(len(s.process.Argv), 1)], ""))
	add("on ", s.process.Host)
	if t.Wait != nil {
		add("waits: ", string(t.Wait.Kind)+htmlIf(t.Wait.Object != "", " ("+t.Wait.Object+")"))
		add("", t.Wait.Lost)
	}
	add("", htmlIf(t.HoldsGIL, "holds the GIL"))
	if t.TID != 0 {
		add("CPU ", t.CPU.String())
	}
	add("read by ", t.CapturedBy)
	if s.count > 1 {
		parts[0] = "the first: " + parts[0]
		add("ranks ", htmlNumbers(s.ranks))
		add("named ", strings.Join(s.names, ", "))
		add("tids ", htmlNumbers(s.tids))
		add("goroutines ", htmlNumbers(s.routines))
	}
	return strings.Join(parts, " · ")
}

func (p htmlPage) stacks(r *Report) {
	stacks := htmlStacks(r)
	if len(stacks) == 0 {
		return
	}
	p.printf(`<section class="stacks"><div class="toolbar"><h2>Stacks</h2><output aria-live="polite"></output>` +
		`<label><input type="checkbox"> unfold libraries</label>` +
		`<input type="search" placeholder="Search functions, files, threads" aria-label="Search the stacks" hidden></div>` + "\n")
	for i, s := range stacks {
		t, title := s.thread, s.title()
		place := htmlIf(!strings.HasPrefix(title, s.own.ShortName()+" "), s.own.ShortName())
		// Beside the user's code, the threads of libraries start folded.
		isOfInterest := t.Blamed || s.own.User || !stacks[0].own.User
		p.printf(`<details class="stack %s" data-threads="%d" %s><summary><b>%s</b> <code>%s</code> `,
			htmlIf(t.Blamed, "blamed"), s.count, htmlIf(i < htmlOpenStacks && isOfInterest, "open"), title, place)
		if t.Blamed {
			p.printf(`<em>culprit</em> `)
		}
		if t.State != "" {
			p.printf(`<small><i class="%s"></i>%s %s</small>`, stateClass(t.State), t.State, t.Syscall)
		}
		p.printf(`</summary>`+"\n"+`<p class="about">%s</p>`+"\n", s.about())
		p.rows(rowsOf(located{t, s.process}))
		if t.StackError != "" {
			p.printf(`<p class="about">%s</p>`, t.StackError)
		}
		if len(t.Samples) > 0 {
			p.printf(`<p class="about">found running at</p><ol class="frames">`)
			for _, sample := range t.Samples {
				p.frame(&sample.Frame, sample.ShortName(), strconv.Itoa(sample.Count)+"×", "")
			}
			p.printf("</ol>")
		}
		if len(t.KernelStack) > 0 {
			p.printf(`<details class="kernel"><summary>kernel stack</summary><pre>%s</pre></details>`, strings.Join(t.KernelStack, "\n"))
		}
		p.printf("</details>\n")
	}
	p.printf("</section>\n")
}

func (p htmlPage) frames(frames []Frame) { p.rows(frameRows(frames)) }

func (p htmlPage) rows(rows []row) {
	p.printf(`<ol class="frames">`)
	for _, r := range rows {
		p.row(r, "")
	}
	p.printf("</ol>")
}

// row draws the rows that r has folded too, for the reader to unfold.
func (p htmlPage) row(r row, class string) {
	if r.frame == nil {
		p.printf(`<li class="note">%s</li>`+"\n", r.note)
	}
	for _, inner := range r.folded {
		p.row(inner, "folded")
	}
	f := r.frame
	if f == nil {
		return
	}
	note := htmlIf(f.Inlined, " inlined") + htmlIf(f.Guessed, " guessed") + htmlIf(len(r.folded) > 0, " +"+counted(len(r.folded), "frame"))
	p.frame(f, r.name, strings.TrimSpace(f.Language+note), class)
	if f.Source != "" {
		p.printf(`<li class="source">%s</li>`, strings.TrimSpace(f.Source))
	}
	for _, l := range r.locals {
		p.printf(`<li class="local">%s = %s</li>`, l.Name, l.Value)
	}
}

func (p htmlPage) frame(f *Frame, name, note, class string) {
	p.printf(`<li class="%s"><code>%s`, cmp.Or(class, htmlIf(f.User, "user")), cmp.Or(name, "?"))
	if note != "" {
		p.printf(" <small>%s</small>", note)
	}
	p.printf(`</code> <span title="%s">%s</span></li>`+"\n", cmp.Or(f.File, f.Module), htmlPlace(*f, path.Base(f.File)))
}

// htmlPlace is the frame's line in the given spelling of its file, or else its place in a module.
func htmlPlace(f Frame, file string) string {
	switch {
	case f.File != "" && f.Line > 0:
		return file + ":" + strconv.Itoa(f.Line)
	case f.Module != "":
		return fmt.Sprintf("%s+%v", path.Base(f.Module), f.Offset)
	case f.PC != 0:
		return f.PC.String()
	}
	return f.File
}
