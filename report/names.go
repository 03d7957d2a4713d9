package report

import (
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Failed reports whether the run, or any of the runs, ended other than with status 0.
func (r *Report) Failed() bool {
	isDiagnosedSnapshot := r.Verdict != nil && r.Outcome == OutcomeSnapshot
	return r.ExitCode != 0 || isDiagnosedSnapshot
}

// Location returns the user's own frame of the first culprit that has one with a line.
func (r *Report) Location() (Frame, bool) {
	for _, c := range r.culprits() {
		if i := userIndex(c.Frames); i >= 0 && c.Frames[i].Line != 0 {
			return c.Frames[i], true
		}
	}
	// A rank that raised has left no thread to blame.
	if len(r.Ranks) > 0 && r.Ranks[0].Odd && r.Ranks[0].Frame != nil {
		return *r.Ranks[0].Frame, r.Ranks[0].Frame.Line != 0
	}
	return Frame{}, false
}

// A located thread knows its process.
type located struct {
	*Thread
	process *Process
}

// culprits returns the blamed threads in the verdict's order.
func (r *Report) culprits() (blamed []located) {
	for i := range r.Processes {
		for j := range r.Processes[i].Threads {
			if t := &r.Processes[i].Threads[j]; t.Blamed {
				blamed = append(blamed, located{t, &r.Processes[i]})
			}
		}
	}
	if r.Verdict != nil {
		order := map[int]int{}
		for i, tid := range r.Verdict.Culprits {
			order[tid] = i
		}
		slices.SortStableFunc(blamed, func(a, b located) int { return order[a.TID] - order[b.TID] })
	}
	return blamed
}

func userIndex(frames []Frame) int {
	return slices.IndexFunc(frames, func(f Frame) bool { return f.User })
}

// Label names a thread of p for people, as in "drain (tid 4103)". A thread
// that the program did not name is called after the function that it started in.
func (t *Thread) Label(p *Process) string {
	name := t.Name
	inheritsName := t.TID != p.PID && len(p.Threads) > 0 && t.Name == p.Threads[0].Name
	// asyncio numbers the tasks that the program did not name.
	hasNumberOnly := name == "" || strings.HasPrefix(name, "Task-")
	isNumbered := t.Task != 0 && hasNumberOnly
	if t.Goroutine != 0 || inheritsName || isNumbered {
		for _, f := range slices.Backward(t.Frames) {
			if !f.User || strings.Contains(f.Function, ".gowrap") {
				continue
			}
			// What a lambda calls says more than the lambda's own name.
			if name = f.ShortName(); !strings.Contains(f.Function, "::operator()") {
				break
			}
		}
	}
	const kernelKeeps, longest = 15, 48
	if len(name) == kernelKeeps && len(p.Argv) > 0 && strings.HasPrefix(path.Base(p.Argv[0]), name) {
		name = path.Base(p.Argv[0])
	}
	if len(name) > longest {
		name = strings.ToValidUTF8(name[:longest], "") + "..."
	}
	id := "tid " + strconv.Itoa(t.TID)
	switch {
	case t.Task != 0 && t.TID == 0:
		id = "task " + strconv.Itoa(t.Task)
	case t.TID == 0:
		if id = "goroutine " + strconv.Itoa(t.Goroutine); name == id {
			return id
		}
	case t.TID == p.PID:
		id = "pid " + strconv.Itoa(t.TID)
	}
	if p.Rank != nil {
		id = fmt.Sprintf("rank %d, %s", *p.Rank, id)
	}
	return name + " (" + id + ")"
}

// ShortName returns the function's name as people would say it: without a Go
// import path and, if it is long, without the arguments of C++ templates.
func (f Frame) ShortName() string {
	if f.Language == "go" && f.Function != "" {
		return path.Base(f.Function)
	}
	if f.isPython() {
		return f.Function
	}
	return withoutTemplates(f.Function)
}

// withoutTemplates shortens a long C++ name by the arguments of its templates.
func withoutTemplates(name string) string {
	// Rust names a trait's method "<Type as Trait>::method".
	if len(name) <= functionWidth || strings.HasPrefix(name, "<") {
		return name
	}
	var short strings.Builder
	depth := 0
	for name != "" {
		n := 1
		switch {
		case strings.HasPrefix(name, "operator"):
			n = len(name) - len(strings.TrimLeft(name[len("operator"):], "<>=-"))
		case name[0] == '>' && depth > 0:
			depth--
		}
		if depth == 0 {
			short.WriteString(name[:n])
		}
		if name[0] == '<' {
			depth++
		}
		name = name[n:]
	}
	return strings.ReplaceAll(short.String(), "<>", "<...>")
}

// RankList names the group's ranks, as in "rank 2" or "ranks 0-1, 3".
func (g Group) RankList() string {
	const most = 6
	var parts []string
	ranks := g.Ranks
	for len(ranks) > 0 && len(parts) < most {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		part := strconv.Itoa(ranks[0])
		if n > 1 {
			part += "-" + strconv.Itoa(ranks[n-1])
		}
		parts, ranks = append(parts, part), ranks[n:]
	}
	if len(ranks) > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", len(ranks)))
	}
	if len(g.Ranks) == 1 {
		return "rank " + parts[0]
	}
	return "ranks " + strings.Join(parts, ", ")
}

// String rounds to what a reader cares about, as in "250ms", "1.5s" or "5m0s".
func (s Seconds) String() string {
	d := time.Duration(math.Round(min(max(float64(s), 0), 1e9)*1e6)) * time.Microsecond
	switch {
	case d >= 10*time.Second:
		d = d.Round(time.Second)
	case d >= time.Second:
		d = d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		d = d.Round(time.Millisecond)
	}
	return d.String()
}
