package diagnose

import (
	"cmp"
	"hash/fnv"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// group puts threads with the same stack together, across processes too.
func group(r *report.Report) {
	type stack struct {
		first  *report.Frame
		length int
		loose  bool
	}
	byStack, byKey := map[stack]int{}, map[string]int{}
	var key []byte
	r.Groups = nil
	for _, p := range r.Processes {
		for i := range p.Threads {
			t := &p.Threads[i]
			// Threads that poll inside one library call are each at another point of its loop.
			s := stack{length: len(t.Frames), loose: t.State == "R" || p.Rank != nil}
			if s.length > 0 {
				s.first = &t.Frames[0]
			}
			index, known := byStack[s]
			if !known || s.first == nil {
				key = appendStackKey(key[:0], t, s.loose)
				if index, known = byKey[string(key)]; !known {
					index, byKey[string(key)] = len(r.Groups), len(r.Groups)
					r.Groups = append(r.Groups, report.Group{})
				}
				byStack[s] = index
			}
			t.Group = index
			g := &r.Groups[index]
			if g.TIDs = append(g.TIDs, t.TID); p.Rank != nil {
				g.Ranks = append(g.Ranks, *p.Rank)
			}
		}
	}
	for i := range r.Groups {
		slices.Sort(r.Groups[i].Ranks)
		r.Groups[i].Ranks = slices.Compact(r.Groups[i].Ranks)
	}
}

// appendStackKey appends what is equal for the stacks of a group, and free of addresses. A loose key starts at the call that the user's code made.
func appendStackKey(key []byte, t *report.Thread, loose bool) []byte {
	frames := t.Frames
	if len(frames) == 0 {
		return append(key, t.State+" "+t.Syscall+" "+t.Wchan...)
	}
	if user := slices.IndexFunc(frames, func(f report.Frame) bool { return f.User }); loose && user > 0 {
		frames = frames[user:]
	}
	var module, name string
	for i := range frames {
		f := &frames[i]
		if f.Module != module {
			module, name = f.Module, path.Base(f.Module)
		}
		key = append(append(append(key, name...), ' '), f.Function...)
		// The line on which a thread runs is chance; that of a call is not.
		isCall := i > 0 || len(frames) < len(t.Frames)
		switch {
		case f.Function == "", f.User && isCall && f.Line == 0:
			key = strconv.AppendUint(append(key, '+'), uint64(f.Offset), 16)
		case f.User && isCall:
			key = strconv.AppendInt(append(key, ':'), int64(f.Line), 10)
		}
		key = append(key, '\n')
	}
	return key
}

// Fingerprint is equal for runs that failed in the same way, and empty for one that passed.
func Fingerprint(r *report.Report) string {
	if !r.Failed() {
		return ""
	}
	parts := []string{string(r.Outcome), strconv.Itoa(r.ExitCode), r.Test}
	if r.Verdict != nil {
		parts = append(parts, string(r.Verdict.Kind))
	}
	for _, fault := range r.Faults {
		parts = append(parts, fault.Class+fault.Kernel)
	}
	var culprits []string
	for _, p := range r.Processes {
		for _, t := range p.Threads {
			// Where a slow run had got to is chance.
			if t.Blamed && r.Verdict.Kind != report.Slow {
				culprits = append(culprits, whereabouts(p, t))
			}
		}
	}
	slices.Sort(culprits)
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(strings.Join(append(parts, slices.Compact(culprits)...), "\x00")))
	return strconv.FormatUint(uint64(hash.Sum32())|1<<32, 16)[1:]
}

// whereabouts names the user's functions on a stack, each once however deep it recurses.
func whereabouts(p report.Process, t report.Thread) string {
	var names []string
	for _, f := range t.Frames {
		if !f.User {
			continue
		}
		if names = append(names, f.Function); len(names) == 1 && t.State == "S" {
			names = append(names, strconv.Itoa(f.Line))
		}
	}
	if len(names) == 0 && len(p.Argv) > 0 {
		names = []string{path.Base(p.Argv[0]), cmp.Or(t.Syscall, t.State)}
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), " ")
}
