package report

import (
	"slices"
	"strings"
)

// foldRuntime folds the inside of a call to Go's runtime or Rust's standard library into the row by which it was entered.
func foldRuntime(rows []row) []row {
	const fewest = 3
	first := 0
	if len(rows) > 0 && rows[0].frame != nil && rows[0].frame.inLibc() {
		first = 1
	}
	end := first
	for end < len(rows) && rows[end].frame != nil && rows[end].frame.inRuntime() {
		end++
	}
	if end-first < fewest || !slices.ContainsFunc(rows[end:], row.isUsers) {
		return rows
	}
	entry := rows[end-1]
	entry.folded = rows[first : end-1]
	return slices.Concat(rows[:first], []row{entry}, rows[end:])
}

func (f Frame) inRuntime() bool {
	if f.User {
		return false
	}
	if f.Language == "go" {
		return slices.ContainsFunc([]string{"runtime.", "sync.", "internal/"}, func(prefix string) bool { return strings.HasPrefix(f.Function, prefix) })
	}
	inCrate := func(crate string) bool { return strings.Contains(f.File, "library/"+crate+"/src/") }
	return slices.ContainsFunc([]string{"std", "core", "alloc"}, inCrate)
}

// isHashed reports whether f is inside CUDA's static runtime, whose inner functions have hashes for names.
func (f Frame) isHashed() bool { return strings.HasPrefix(f.Function, "libcudart_static_") }

func (r row) isHashed() bool { return r.frame != nil && !r.frame.User && r.frame.isHashed() }

// foldHashed folds each run of such rows into the call that led to it, or else into a note.
func foldHashed(rows []row) (kept []row) {
	for len(rows) > 0 {
		n := 0
		for n < len(rows) && rows[n].isHashed() {
			n++
		}
		switch {
		case n == 0:
			kept, n = append(kept, rows[0]), 1
		case n < len(rows) && rows[n].frame != nil && !rows[n].isUsers():
			entry := rows[n]
			entry.folded = slices.Concat(rows[:n], entry.folded)
			kept, n = append(kept, entry), n+1
		default:
			kept = append(kept, row{note: "... " + counted(n, "frame") + " in libcudart", folded: rows[:n]})
		}
		rows = rows[n:]
	}
	return kept
}
