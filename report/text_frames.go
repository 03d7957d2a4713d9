package report

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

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
			rows = append(rows, row{note: "... " + counted(f.Omitted, "frame") + " not kept"})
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
