package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// A rankFinding explains one rank as if it ran alone.
type rankFinding struct {
	finding
	rank int
	// left says that it ended while the others went on.
	left bool
}

// compareLocalRanks explains a tree in which a launcher has started several ranks.
func (g *graph) compareLocalRanks() (finding, bool) {
	// A launcher inherits the rank of the batch script that started it.
	launches := map[*process]bool{}
	for _, p := range slices.Backward(g.processes) {
		if p.parent != nil && (launches[p] || p.Rank != nil && (p.parent.Rank == nil || *p.parent.Rank != *p.Rank)) {
			launches[p.parent] = true
		}
	}
	var ranks []rankFinding
	seen := map[int]bool{}
	for _, p := range g.processes {
		if p.Rank == nil || launches[p] || seen[*p.Rank] {
			continue
		}
		if seen[*p.Rank] = true; p.lead != nil {
			ranks = append(ranks, rankFinding{finding: g.explain(p.lead), rank: *p.Rank})
		} else if p.Death != nil {
			ranks = append(ranks, rankFinding{finding: g.crash(p), rank: *p.Rank, left: true})
		}
	}
	if len(launches) == 0 || len(ranks) == 0 || len(ranks) == 1 && g.report.WorldSize < 2 {
		return finding{}, false
	}
	return compareRanks(ranks, g.report.WorldSize), true
}

// compareRanks blames the rank that the others wait for. size may be 0.
func compareRanks(ranks []rankFinding, size int) finding {
	slices.SortStableFunc(ranks, func(a, b rankFinding) int { return a.rank - b.rank })
	var sets [][]rankFinding // of ranks at the same place
	index := map[[2]int]int{}
	for _, r := range ranks {
		key := [2]int{-1, suspicion(r)}
		if len(r.culprits) > 0 {
			key[0] = r.culprits[0].Group
		}
		if _, ok := index[key]; !ok {
			index[key], sets = len(sets), append(sets, nil)
		}
		sets[index[key]] = append(sets[index[key]], r)
	}
	order := func(a, b []rankFinding) int { return cmp.Or(suspicion(b[0])-suspicion(a[0]), len(a)-len(b)) }
	slices.SortStableFunc(sets, order)

	odd, others, missing := sets[0], sets[1:], missingRanks(ranks, size)
	f := odd[0].finding
	f.Notes, f.culprits = slices.Clone(f.Notes), nil
	blame := func(set []rankFinding) {
		for _, r := range set {
			f.culprits = append(f.culprits, r.culprits...)
		}
	}
	switch {
	case missing != "" && suspicion(odd[0]) < inTrouble && (len(sets) == 1 || suspicion(odd[0]) == inCollective):
		f.Summary, f.Chain, f.Certainty, others = missing+" missing: it exited, never started, or left no report", nil, report.Likely, sets
		f.Kind, f.Advice = report.Blocked, "see that rank's own output"
		missing = ""
	case len(sets) == 1:
		blame(odd)
		f.Summary = fmt.Sprintf("all %d ranks are at the same place: %s", len(odd), f.Summary)
	case order(odd, others[0]) == 0:
		for len(others) > 0 && order(odd, others[0]) == 0 {
			blame(others[0])
			others = others[1:]
		}
		blame(odd)
		f.Summary, f.Chain, f.Certainty, others = "the ranks are at different places, and none stands out", nil, report.Likely, sets
		f.Advice = "every rank must make the same collective calls in the same order"
	default:
		blame(odd)
		f.Summary = fmt.Sprintf("%s the odd one out: %s", rankList(numbers(odd), "is", "are"), f.Summary)
		if suspicion(odd[0]) == inCollective {
			f.Advice = "every rank must make the same collective calls in the same order: find the branch that it took"
		}
	}
	const mostNoted = 3
	for _, set := range slices.Backward(others[max(0, len(others)-mostNoted):]) {
		if len(set[0].culprits) > 0 {
			f.note(rankList(numbers(set), "is", "are") + cmp.Or(set[0].culprits[0].in(), " elsewhere"))
		} else {
			f.note(rankList(numbers(set), "has", "have") + " no stack: " + set[0].Summary)
		}
	}
	if missing != "" {
		f.note(missing + " missing")
	}
	return f
}

// How much a rank's own state suggests that the others wait for it.
const (
	noEvidence = iota
	inCollective
	elsewhere
	hasLeft
	inTrouble
	crashed
)

func suspicion(r rankFinding) int {
	switch {
	case r.Kind == report.Crash, r.Kind == report.OOM, r.Kind == report.GPUFault:
		return crashed
	case r.Kind == report.Deadlock, r.Kind == report.Stopped, r.Kind == report.Uninterruptible, r.Blame == report.BlameMachine:
		return inTrouble
	case r.left:
		return hasLeft
	case len(r.culprits) == 0:
		return noEvidence
	}
	t := r.culprits[0]
	library := thread{Thread: &report.Thread{Frames: t.library()}}
	if t.state == waitsForGPU || library.calls("MPI_", "nccl", "shmem_", "gloo::", "c10d::") ||
		slices.ContainsFunc(library.Frames, func(f report.Frame) bool { return strings.Contains(f.Module, "/libmpi") }) {
		return inCollective
	}
	return elsewhere
}

func numbers(set []rankFinding) (ranks []int) {
	for _, r := range set {
		ranks = append(ranks, r.rank)
	}
	return slices.Compact(ranks)
}

func missingRanks(ranks []rankFinding, size int) string {
	const most = 1 << 20
	absent := map[int]bool{}
	for rank := range min(size, most) {
		absent[rank] = true
	}
	for _, r := range ranks {
		delete(absent, r.rank)
	}
	if len(absent) == 0 {
		return ""
	}
	return rankList(slices.Sorted(maps.Keys(absent)), "is", "are")
}

// rankList gives "rank 2 is" or "ranks 0-1, 3 are".
func rankList(ranks []int, one, many string) string {
	text := report.Group{Ranks: ranks}.RankList()
	if len(ranks) == 1 {
		return text + " " + one
	}
	return text + " " + many
}
