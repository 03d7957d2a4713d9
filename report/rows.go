package report

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// A row is a frame as the text and the HTML draw it, or a note in place of several.
type row struct {
	// frame is nil in a note.
	frame             *Frame
	name, where, note string
	// marked is set in the user's innermost frame.
	marked bool
	locals []Local
	// folded holds the rows that a note stands for, or those of its own library that a frame has called.
	folded []row
}

func (r row) isUsers() bool  { return r.frame != nil && r.frame.User }
func (r row) isPython() bool { return r.frame != nil && r.frame.isPython() }

func (f Frame) isPython() bool { return f.Language == "python" }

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
	if f.Module == "" { // code on a GPU
		return f.ShortName(), ""
	}
	return f.ShortName(), module
}

// rowsOf returns a thread's stack with its machinery folded. The thread that crashed keeps every frame of the call in which it did.
func rowsOf(t located) []row {
	rows := rowsWithLocals(withoutStartup(t.Frames), t.Locals)
	crashed := t.process.Death != nil && t.process.Death.TID == t.TID
	if slices.ContainsFunc(rows, row.isPython) {
		return foldFrameworks(rows, crashed)
	}
	if call := slices.IndexFunc(rows, func(r row) bool { return r.frame == nil || r.frame.User }); call > 0 && !crashed && inMPI(rows[call-1].frame) {
		rows = append(entriesOfLibraries(rows[:call]), rows[call:]...)
	}
	if !crashed {
		rows = foldHashed(foldRuntime(rows))
	}
	// What only started the thread is of no interest.
	outer := len(rows)
	for outer > 0 && rows[outer-1].frame != nil && !rows[outer-1].isUsers() {
		outer--
	}
	if outer > 0 && rows[outer-1].isUsers() && len(rows)-outer > 2 {
		return append(rows[:outer:outer], foldedNote(rows[outer:]))
	}
	return rows
}

// inMPI is true of the frames of a library whose inside says nothing of why a rank waits.
func inMPI(f *Frame) bool { return strings.Contains(f.Module, "/libmpi") }

// withoutStartup drops the frames with which every thread starts.
func withoutStartup(frames []Frame) []Frame {
	if i := slices.IndexFunc(frames, func(f Frame) bool { return strings.HasPrefix(f.Function, "__libc_start") }); i > 0 {
		frames = frames[:i]
	}
	onlyLibc := !slices.ContainsFunc(frames, func(f Frame) bool { return !f.inLibc() })
	for len(frames) > 1 {
		f := frames[len(frames)-1]
		starts := f.Function == "_start" || f.Function == "runtime.goexit" || f.Function == "runtime.main"
		clones := f.inLibc() && !onlyLibc
		if isStartup := starts || clones; f.User || !isStartup {
			break
		}
		frames = frames[:len(frames)-1]
	}
	return frames
}

func (f Frame) inLibc() bool {
	return strings.Contains(f.Module, "/libc.so") || strings.Contains(f.Module, "/ld-musl")
}

func frameRows(frames []Frame) []row { return rowsWithLocals(frames, nil) }

// rowsWithLocals leaves out the inside of a call to libc, the interpreter's frames and the glue of extensions, and counts recursion.
func rowsWithLocals(frames []Frame, locals []Local) (rows []row) {
	first, marked, interpreter := 0, userIndex(frames), ""
	if end := slices.IndexFunc(frames, func(f Frame) bool { return !f.inLibc() || f.Signal }); end > 1 && frames[end-1].Function != "" {
		first = end - 1
	}
	if i := slices.IndexFunc(frames, Frame.isPython); i >= 0 {
		interpreter = frames[i].Module
	}
	kept := make([]int, 0, len(frames))
	for i := first; i < len(frames); i++ {
		if f := &frames[i]; interpreter == "" || f.Omitted > 0 || !isGlue(f, interpreter, i == 0) {
			kept = append(kept, i)
		}
	}
	for len(kept) > 0 {
		cycle, repeats := recursionAt(frames, kept)
		for _, i := range kept[:cycle] {
			r := rowAt(frames, i)
			r.marked, r.locals = i == marked, localsOf(locals, i)
			if rows = append(rows, r); frames[i].Omitted > 0 {
				rows = append(rows, row{note: "... " + counted(frames[i].Omitted, "frame") + " not kept"})
			}
		}
		if repeats > 0 {
			rows = append(rows, row{note: fmt.Sprintf("... recursion: the last %s, %d more times", counted(cycle, "frame"), repeats)})
		}
		kept = kept[cycle*(repeats+1):]
	}
	return rows
}

func rowAt(frames []Frame, i int) row {
	f := &frames[i]
	if f.Signal {
		return row{note: "-- signal handler called --"}
	}
	r := row{frame: f}
	r.name, r.where = f.names()
	switch {
	case f.Function == "" && i+1 < len(frames) && frames[i+1].Calls != "":
		r.name, r.where = frames[i+1].Calls, r.where+" (named by its caller)"
	case f.Guessed:
		r.where += " (guessed)"
	case f.Inlined:
		r.where += " (inlined)"
	}
	return r
}

func localsOf(locals []Local, frame int) (own []Local) {
	for _, l := range locals {
		if l.Frame == frame {
			own = append(own, l)
		}
	}
	return own
}

// isGlue reports whether a frame of a Python thread only carries a call from one place to another.
func isGlue(f *Frame, interpreter string, innermost bool) bool {
	switch {
	case f.User, f.Signal, f.isPython():
		return false
	case f.Module == interpreter, strings.Contains(f.Module, "/lib-dynload/"):
		// Where the interpreter itself is at work, as in a regular expression, its function tells.
		return !innermost || f.Function == "" || strings.HasPrefix(strings.TrimLeft(f.Function, "_"), "Py")
	}
	name, bindings := f.ShortName(), []string{"pybind11", "nanobind::", "__Pyx_", "__pyx_pw_"}
	return strings.Contains(f.Module, "/libffi") || slices.ContainsFunc(bindings, func(word string) bool { return strings.Contains(name, word) })
}

// recursionAt counts how often the first few of the frames at these indexes repeat. It returns 1, 0 where they do not.
func recursionAt(frames []Frame, indexes []int) (cycle, repeats int) {
	const longestCycle, fewestRepeats = 8, 3
	for cycle = 1; cycle <= longestCycle; cycle++ {
		end := cycle
		for end < len(indexes) && sameCall(&frames[indexes[end]], &frames[indexes[end-cycle]]) {
			end++
		}
		if repeats = end/cycle - 1; repeats >= fewestRepeats {
			return cycle, repeats
		}
	}
	return 1, 0
}

func sameCall(f, g *Frame) bool {
	if f.Function == "" && f.PC != g.PC {
		return false
	}
	return f.Line == g.Line && f.Omitted == g.Omitted && f.Function == g.Function && f.File == g.File && f.Module == g.Module
}

// foldFrameworks keeps the user's rows of a Python stack, and of the rest what says where the user's last call has got to.
func foldFrameworks(rows []row, crashed bool) (kept []row) {
	isOthers := func(r row) bool { return r.frame != nil && !r.frame.User }
	for len(rows) > 0 {
		n := 0
		for n < len(rows) && isOthers(rows[n]) {
			n++
		}
		switch {
		case n == 0:
			kept, n = append(kept, rows[0]), 1
		case !slices.ContainsFunc(kept, row.isUsers):
			kept = append(kept, foldCall(rows[:n], crashed, n == len(rows))...)
		case n == 1:
			kept = append(kept, rows[0])
		default:
			kept = append(kept, foldedNote(rows[:n]))
		}
		rows = rows[n:]
	}
	return kept
}

// foldCall folds a call that has not returned: its native rows, then its Python rows. whole says that they are all of the stack.
func foldCall(rows []row, crashed, whole bool) (kept []row) {
	end := slices.IndexFunc(rows, row.isPython)
	if end < 0 {
		end = len(rows)
	}
	if kept = slices.Clone(rows[:end]); !crashed {
		kept = entriesOfLibraries(rows[:end])
	}
	python := rows[end:]
	inner := 2
	if whole {
		inner = 5
	}
	// The function that the user called is the outermost one that is no decorator.
	outer := len(python) - 1
	for outer > 0 && strings.Contains(python[outer].frame.Function, "<locals>") {
		outer--
	}
	if outer > inner+1 {
		return append(append(kept, python[:inner]...), foldedNote(python[inner:outer]), python[outer])
	}
	return append(kept, python[:outer+1]...)
}

// entriesOfLibraries keeps, of each library's rows, the named one by which it was entered.
func entriesOfLibraries(rows []row) (kept []row) {
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && rows[n].frame.Module == rows[0].frame.Module {
			n++
		}
		entry := n - 1
		for entry > 0 && (rows[entry].name == "?" || rows[entry].isHashed()) {
			entry--
		}
		r := rows[entry]
		r.folded = slices.Concat(rows[:entry], rows[entry+1:n])
		kept, rows = append(kept, r), rows[n:]
	}
	return kept
}

func foldedNote(rows []row) row {
	const most = 3
	var owners []string
	for _, r := range rows {
		if owner := r.frame.owner(); len(owners) < most && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return row{note: "... " + counted(len(rows), "frame") + " in " + strings.Join(owners, ", "), folded: rows}
}

// owner names the Python package or module, the C++ namespace, or else the file that holds the frame's code.
func (f Frame) owner() string {
	if !f.isPython() {
		if namespace, _, ok := strings.Cut(f.ShortName(), "::"); ok && namespace != "" && !strings.ContainsAny(namespace, " <(") {
			return namespace
		}
		name, _, _ := strings.Cut(path.Base(f.Module), ".")
		return name
	}
	name := path.Base(f.File)
	if _, inside, ok := strings.Cut(f.File, "-packages/"); ok {
		name = inside
	} else if _, versioned, ok := strings.Cut(f.File, "/lib/python3"); ok {
		_, name, _ = strings.Cut(versioned, "/")
	} else if frozen, ok := strings.CutPrefix(f.File, "<frozen "); ok {
		name = frozen
	}
	if end := strings.IndexAny(name, "/.>"); end > 0 && !strings.HasPrefix(name, "<") {
		return name[:end]
	}
	return name
}
