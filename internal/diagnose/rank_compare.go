package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const sameOrder = "every rank must make the same collective calls in the same order"

// compareRanks blames the ranks that the others wait for, and returns the table of all. size may be 0.
func compareRanks(ranks []*rankFinding, size int) (finding, []report.RankSet) {
	ranks = withMissing(slices.Clone(ranks), size)
	slices.SortStableFunc(ranks, func(a, b *rankFinding) int { return a.rank - b.rank })
	mismatch := readHistories(ranks)
	sets := setsOf(ranks)
	var f finding
	odd := suspects(sets)
	switch level := odd[0][0].suspicion(); {
	case mismatch && level < inTrouble:
		f, odd = blameMismatch(sets)
	case odd[0][0].Kind == report.Slow: // by its own report, which saw its output
		f, odd = accuse(odd[:1]), nil
	case level == absent:
		f = blameAbsent(odd, sets)
	case len(sets) == 1:
		f, odd = blameAll(sets[0], size), nil
	case len(odd) == len(sets), level == inCollective && len(odd) > 1:
		f, odd = blameUndecided(odd), nil
	default:
		f = blameOdd(odd, sets)
	}
	isOdd := map[*rankFinding]bool{}
	for _, set := range odd {
		isOdd[set[0]] = true
	}
	return f, tabulate(sets, func(set rankSet) bool { return isOdd[set[0]] })
}

func withMissing(ranks []*rankFinding, size int) []*rankFinding {
	const most = 1 << 17
	present := map[int]bool{}
	for _, r := range ranks {
		present[r.rank] = true
	}
	for rank := range min(size, most) {
		if !present[rank] {
			ranks = append(ranks, &rankFinding{rank: rank, state: report.RankMissing})
		}
	}
	return ranks
}

// suspects returns the sets that the others are likeliest to wait for.
func suspects(sets []rankSet) []rankSet {
	at := func(level suspicion) []rankSet {
		return slices.DeleteFunc(slices.Clone(sets), func(set rankSet) bool { return set[0].suspicion() != level })
	}
	first := sets[0]
	level := first[0].suspicion()
	top, gone := at(level), at(absent)
	// Ranks that all rest at one place wait for something that they share, though it is no call that we know.
	restTogether := level == elsewhere && len(top) == 1 && len(first) > 1 && !first[0].runs
	nobodyWaits := len(at(inCollective))+len(at(inExchange)) == 0
	switch {
	case restTogether && nobodyWaits && len(gone) > 0:
		return gone
	case level == inExchange, level == absent, level == inTrouble:
		return top
	case level == elsewhere && !nobodyWaits && len(top[0]) == len(top[len(top)-1]):
		return top
	case level == failed:
		return []rankSet{firstToFail(top)}
	}
	return slices.DeleteFunc(top, func(set rankSet) bool { return compareSets(set, first) != 0 })
}

// firstToFail picks the set with the rank that ended first, as one failure brings on others.
func firstToFail(sets []rankSet) rankSet {
	byEnd := func(a, b *rankFinding) int { return a.endedAt.Compare(b.endedAt) }
	return slices.MinFunc(sets, func(a, b rankSet) int { return byEnd(slices.MinFunc(a, byEnd), slices.MinFunc(b, byEnd)) })
}

// accuse returns the first rank's finding, with the culprits of all.
func accuse(sets []rankSet) finding {
	f := sets[0][0].finding
	f.Notes, f.culprits = slices.Clone(f.Notes), nil
	f.Kind, f.Certainty, f.Blame = cmp.Or(f.Kind, report.Blocked), cmp.Or(f.Certainty, report.Likely), cmp.Or(f.Blame, report.BlameProgram)
	for _, set := range sets {
		for _, r := range set {
			f.culprits = append(f.culprits, r.culprits...)
		}
	}
	return f
}

func (r *rankFinding) waits() bool {
	return r.state == report.RankInCollective || r.state == report.RankInExchange
}

// meanwhile gives ", while ranks 1-3 wait in barrier" for the largest set that waits and is not odd, or "".
func meanwhile(odd, all []rankSet) string {
	isOdd := map[*rankFinding]bool{}
	for _, set := range odd {
		isOdd[set[0]] = true
	}
	var largest rankSet
	for _, set := range all {
		if set[0].waits() && !isOdd[set[0]] && len(set) > len(largest) {
			largest = set
		}
	}
	if largest == nil {
		return ""
	}
	text, first := ", while "+subject(numbers(largest), "waits", "wait"), odd[0][0]
	if first.waits() && first.call.name == largest[0].call.name { // only the place tells them apart
		return text + largest[0].where()
	}
	return text + " in " + cmp.Or(largest[0].call.name, "a collective")
}

func blameOdd(odd, all []rankSet) finding {
	f, first := accuse(odd), odd[0][0]
	who := numbers(odd...)
	switch {
	case first.state == report.RankRaised:
		f.Summary = named(who) + " raised " + first.detail + inPlace(first.frames) + meanwhile(odd, all)
	case first.suspicion() == failed && first.detail != "":
		f.Summary = named(who) + " " + first.detail + inPlace(first.frames) + meanwhile(odd, all)
	case !first.waits():
		f.Summary = subject(who, "is the odd one out", "are the odd ones out") + ": " + f.Summary
	default:
		waits := subject(numbers(odd[0]), "waits", "wait")
		if len(who) == 1 {
			waits = "it waits"
		} else if len(odd) == 1 {
			waits = "they wait"
		}
		f.Summary = subject(who, "is the odd one out", "are the odd ones out") + ": " + waits + first.where() + meanwhile(odd, all)
		f.Advice = waitAdvice(first)
	}
	return f
}

func waitAdvice(r *rankFinding) string {
	switch {
	case r.state == report.RankInExchange:
		return "every send needs its receive, and a large send waits for it: check the peer, the tag and the order"
	case r.call.ends():
		return "it has skipped a collective that the others made: find the branch that it took"
	}
	return sameOrder + ": find the branch that it took"
}

// blameAbsent blames no thread, as those that are there only wait.
func blameAbsent(gone, all []rankSet) finding {
	var parts []string
	for _, set := range gone {
		if set[0].state == report.RankMissing {
			parts = append(parts, subject(numbers(set), "is", "are")+" missing (never started, ended, or left no report)")
		} else {
			parts = append(parts, named(numbers(set))+" "+set[0].detail)
		}
	}
	f := newFinding(report.Blocked, report.Likely, strings.Join(parts, " and "), "see that rank's own output")
	var largest rankSet
	for _, set := range all {
		if level := set[0].suspicion(); level != absent && level != noEvidence && len(set) > len(largest) {
			largest = set
		}
	}
	switch {
	case largest == nil:
	case !largest[0].waits():
		f.Summary += ", while " + subject(numbers(largest), "waits", "wait") + inPlace(largest[0].frames)
	default:
		f.Summary += ", while " + subject(numbers(largest), "waits", "wait") + largest[0].where()
		if largest[0].call.starts() {
			f.Advice = "start as many ranks as the job's size says, and see the missing one's own output"
		}
	}
	return f
}

func blameAll(set rankSet, size int) finding {
	f, first := accuse([]rankSet{set}), set[0]
	all := fmt.Sprintf("all %d ranks", len(set))
	if size == 0 {
		all += " that were seen"
	}
	switch {
	case !first.waits():
		f.Summary = all + " are at the same place: " + f.Summary
	case first.state == report.RankInExchange:
		f.Summary, f.Advice = all+" wait"+first.where(), waitAdvice(first)
	default:
		f.Summary, f.Blame = all+" wait"+first.where(), report.BlameUnknown
		f.Advice = "check that they pass the same sizes, root and group, and then the network between them"
	}
	return f
}

func blameUndecided(sets []rankSet) finding {
	f := accuse(sets)
	f.Summary, f.Chain, f.Notes, f.Certainty = "the ranks are at different places, and none stands out", nil, nil, report.Likely
	if first, second := sets[0][0], sets[1][0]; first.waits() && second.waits() {
		f.Summary += ": " + subject(numbers(sets[0]), "waits", "wait") + first.where() + "; " + subject(numbers(sets[1]), "waits", "wait") + second.where()
		f.Advice = sameOrder
		if first.state == report.RankInExchange {
			f.Advice = waitAdvice(first)
		}
	}
	return f
}

// blameMismatch blames the ranks whose collective the fewest others made; if that is a tie, all that took part.
func blameMismatch(sets []rankSet) (finding, []rankSet) {
	var sides [][]rankSet
	index := map[string]int{}
	for _, set := range sets {
		if c := set[0].collective; c != nil {
			if _, ok := index[signature(*c)]; !ok {
				index[signature(*c)], sides = len(sides), append(sides, nil)
			}
			sides[index[signature(*c)]] = append(sides[index[signature(*c)]], set)
		}
	}
	count := func(side []rankSet) (n int) {
		for _, set := range side {
			n += len(set)
		}
		return n
	}
	slices.SortStableFunc(sides, func(a, b []rankSet) int { return count(a) - count(b) })
	few, most := sides[0], sides[len(sides)-1]
	theirs, others := *few[0][0].collective, *most[0][0].collective
	said, othersSaid := theirs.Name, others.Name
	if said == othersSaid {
		said, othersSaid = signature(theirs), signature(others)
	}
	odd := slices.Concat(sides[:len(sides)-1]...)
	blamed, lead := odd, subject(numbers(odd...), "is the odd one out", "are the odd ones out")
	if count(sides[len(sides)-2]) == count(most) {
		odd, blamed, lead = nil, slices.Concat(sides...), "the ranks' collectives do not match"
	}
	f := accuse(blamed)
	if f.Kind != report.GPUWait {
		f.Kind = report.Blocked
	}
	who := named(numbers(few...))
	if len(numbers(blamed...)) == 1 {
		who = "it"
	}
	f.Summary = fmt.Sprintf("%s: %s started %s where %s started %s", lead, who, said, named(numbers(most...)), othersSaid)
	if place := inPlace(few[0][0].frames); place != "" {
		f.Summary += ", and stands" + place
	}
	f.Chain, f.Blame, f.Advice = nil, report.BlameProgram, sameOrder+", with tensors of the same shape"
	f.Notes = []string{fmt.Sprintf("read from PyTorch's flight recorder: collective %d of process group %s", theirs.Sequence, theirs.Group)}
	return f, odd
}
