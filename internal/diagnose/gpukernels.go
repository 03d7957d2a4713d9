package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// A kernelGroup is the launches of one kernel, and the processes that made them.
type kernelGroup struct {
	report.Kernel
	pids []int
}

func (k kernelGroup) launchesBy(pid int) int {
	return len(slices.DeleteFunc(slices.Clone(k.pids), func(other int) bool { return other != pid }))
}

// kernelGroups returns the unfinished kernels, those of f's culprit first. A fault's own is left to that fault's words.
func (g *graph) kernelGroups(f *finding) (groups []kernelGroup) {
	if g.report.GPU == nil {
		return nil
	}
	index := map[string]int{}
	for _, k := range g.report.GPU.Kernels {
		if k.Fault != "" || f.accuses(k.Name) {
			continue
		}
		i, seen := index[k.Name]
		if !seen {
			i, index[k.Name] = len(groups), len(groups)
			groups = append(groups, kernelGroup{Kernel: k})
		}
		if group := &groups[i]; len(group.Stacks) == 0 {
			group.Stacks = k.Stacks // a debugger has added them to what the queue showed
		}
		groups[i].pids = append(groups[i].pids, k.PID)
	}
	if len(f.culprits) > 0 {
		if i := slices.IndexFunc(groups, func(k kernelGroup) bool { return slices.Contains(k.pids, f.culprits[0].process.PID) }); i > 0 {
			groups[0], groups[i] = groups[i], groups[0]
		}
	}
	return groups
}

// kernelNotes says what the GPU was running.
func (g *graph) kernelNotes(f *finding) (notes []string) {
	const most = 3
	groups := g.kernelGroups(f)
	if note := g.collectivesDiffer(groups); note != "" {
		return []string{note}
	}
	verb := "has not finished"
	if f.Kind == report.Slow || f.Kind == report.GPUFault {
		verb = "was running"
	}
	for _, k := range groups[:min(len(groups), most)] {
		note := "the GPU " + verb + " " + kernelName(k.Kernel) + launchText(k.Kernel) + g.followersText(k.Kernel)
		if owners := g.ownersText(k.pids); owners != "" {
			note = owners + ": " + note
		}
		if others := k.launchesBy(k.PID) - 1; others > 0 && k.SeenBy == report.SeenInDump {
			note += "; it is running " + countOf(others+1, "time") + " at once"
		}
		if notes = append(notes, note); hasPlace(k.Kernel) && len(groups) < most {
			notes = append(notes, standingText(k.Kernel))
		}
	}
	if len(groups) > most {
		notes[most-1] += "; and " + countOf(len(groups)-most, "other kernel")
	}
	return notes
}

// collectivesDiffer describes ranks whose GPUs are in different collectives.
func (g *graph) collectivesDiffer(groups []kernelGroup) string {
	const most = 4
	var parts []string
	kinds, pids := map[string]bool{}, map[int]bool{}
	for _, k := range groups {
		kind := gpustack.Collective(k.Name)
		if kind == "" {
			continue
		}
		for _, pid := range k.pids {
			if pids[pid] {
				return "" // one rank may be in several, on different communicators
			}
		}
		for _, pid := range k.pids {
			pids[pid] = true
		}
		kinds[kind], parts = true, append(parts, g.ownersText(k.pids)+" in "+kernelName(k.Kernel))
	}
	if len(kinds) < 2 {
		return ""
	}
	return "the GPUs are in different collectives: " + strings.Join(parts[:min(len(parts), most)], "; ")
}

func kernelName(k report.Kernel) string {
	return report.Frame{Function: strings.ReplaceAll(k.Name, "(anonymous namespace)::", "")}.ShortName()
}

// launchText gives a launch's sizes and what waits behind it, as far as they are known.
func launchText(k report.Kernel) (text string) {
	if sizes := k.Sizes(); sizes != "" {
		text = " (" + sizes + ")"
	}
	switch {
	case k.Behind == 1:
		text += "; 1 more packet waits behind it"
	case k.Behind > 1:
		text += fmt.Sprintf("; %d more packets wait behind it", k.Behind)
	}
	return text
}

// followersText says that other queues stand at a barrier, waiting for k's.
func (g *graph) followersText(k report.Kernel) string {
	queues := g.report.GPU.Queues
	i := slices.IndexFunc(queues, func(q report.Queue) bool { return q.PID == k.PID && q.Head != nil && q.Head.Kernel == k.Name })
	if i >= 0 && slices.ContainsFunc(queues, func(q report.Queue) bool {
		return q.PID == k.PID && q.Head != nil && slices.Contains(q.Head.AwaitsQueues, queues[i].ID)
	}) {
		return "; another stream waits for it"
	}
	return ""
}

// ownersText names the ranks or processes with those pids, unless only one process has anything on a GPU.
func (g *graph) ownersText(pids []int) string {
	pids = slices.Compact(slices.Sorted(slices.Values(pids)))
	var ranks []int
	for _, pid := range pids {
		if p := g.byPID[pid]; p != nil && p.Rank != nil {
			ranks = append(ranks, *p.Rank)
		}
	}
	alone := !slices.ContainsFunc(g.report.GPU.Kernels, func(k report.Kernel) bool { return k.PID != pids[0] })
	switch {
	case len(ranks) == len(pids):
		slices.Sort(ranks)
		return report.Group{Ranks: ranks}.RankList()
	case alone:
		return ""
	case len(pids) == 1:
		return fmt.Sprintf("pid %d", pids[0])
	}
	return fmt.Sprintf("%d processes", len(pids))
}

// hasPlace reports whether k's threads are known to stand anywhere more exact than in k.
func hasPlace(k report.Kernel) bool {
	if len(k.Stacks) == 0 || len(k.Stacks[0].Frames) == 0 {
		return false
	}
	top := k.Stacks[0].Frames[0]
	return len(k.Stacks) > 1 || top.Line != 0 || top.Function != k.Name
}

// standingText says where the most telling of a kernel's threads stand.
func standingText(k report.Kernel) string {
	first := k.Stacks[0]
	if k.SeenBy == "cuda-gdb" { // it lists the commonest first, and the few that stand apart tell more
		first = slices.MinFunc(k.Stacks, func(a, b report.WaveStack) int { return a.Count - b.Count })
	}
	count, noun := func(s report.WaveStack) int { return s.Threads }, "thread"
	if first.Threads == 0 {
		count, noun = func(s report.WaveStack) int { return s.Count }, "wave"
	}
	total := 0
	for _, stack := range k.Stacks {
		total += count(stack)
	}
	who, verb := "its "+countOf(total, noun), " are in "
	if count(first) < total {
		if who = fmt.Sprintf("%d of %s", count(first), who); first.Which != "" {
			who += " (" + first.Which + ")"
		}
	}
	if count(first) == 1 {
		verb = " is in "
	}
	return who + verb + devicePlace(first.Frames)
}

// devicePlace names the user's innermost frame and, if that was inlined, the function that holds it.
func devicePlace(frames []report.Frame) string {
	name := func(f report.Frame) string {
		if f.Line == 0 {
			return cmp.Or(f.ShortName(), "code without a name")
		}
		return strings.TrimSpace(fmt.Sprintf("%s (%s:%d)", f.ShortName(), path.Base(f.File), f.Line))
	}
	frames = frames[max(0, slices.IndexFunc(frames, func(f report.Frame) bool { return f.User })):]
	if i := slices.IndexFunc(frames, func(f report.Frame) bool { return !f.Inlined }); i > 0 {
		return name(frames[0]) + ", inlined into " + name(frames[i])
	}
	return name(frames[0])
}

// describeDump is the finding for a GPU's dump with no process beside it.
func (g *graph) describeDump() finding {
	f := newFinding(report.GPUWait, report.Likely, "", adviceKernel)
	notes := g.kernelNotes(&f)
	if len(notes) == 0 {
		return newFinding(report.Unknown, report.Likely, "the GPU's dump shows no kernel running", "")
	}
	f.Summary, f.Notes = notes[0], notes[1:]
	return f
}
