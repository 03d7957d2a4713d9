package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// A rankSet is ranks that do the same at the same place, in order. The first stands for all.
type rankSet []*rankFinding

// setsOf groups the ranks, and puts first those that the others are likeliest to wait for.
func setsOf(ranks []*rankFinding) (sets []rankSet) {
	index := map[string]int{}
	for _, r := range ranks {
		key := r.key()
		if _, ok := index[key]; !ok {
			index[key], sets = len(sets), append(sets, nil)
		}
		sets[index[key]] = append(sets[index[key]], r)
	}
	slices.SortStableFunc(sets, compareSets)
	return sets
}

func compareSets(a, b rankSet) int {
	// Of two sets of a size, one that has left the job or waits for its own GPU keeps the other waiting.
	isAway := func(s rankSet) int {
		if s[0].call.ends() || s[0].state == report.RankOnGPU {
			return 1
		}
		return 0
	}
	return cmp.Or(int(b[0].suspicion()-a[0].suspicion()), len(a)-len(b), isAway(b)-isAway(a))
}

// key is equal for the ranks of one set.
func (r *rankFinding) key() string {
	var key strings.Builder
	fmt.Fprintln(&key, r.state, r.suspicion(), r.call.name, r.detail)
	if c := r.collective; c != nil {
		fmt.Fprintln(&key, meetingOf(*c), signature(*c))
	}
	own := userFrames(r.frames)
	for i, f := range own {
		key.WriteString(f.Function + " " + path.Base(f.File) + ":")
		// The line on which a running rank was found is chance.
		if i > 0 || !r.runs {
			key.WriteString(strconv.Itoa(f.Line))
		}
	}
	if len(own) == 0 && r.state == report.RankElsewhere && len(r.culprits) > 0 {
		key.WriteString(strconv.Itoa(r.culprits[0].Group))
	}
	return key.String()
}

func userFrames(frames []report.Frame) (own []report.Frame) {
	for _, f := range frames {
		if f.User {
			own = append(own, f)
		}
	}
	return own
}

// userPlace names the user's innermost frame; it is "" without one.
func userPlace(frames []report.Frame) string {
	t := thread{Thread: &report.Thread{Frames: frames}}
	if !t.hasUser() {
		return ""
	}
	return t.place()
}

// inPlace is " in " and that frame, or "".
func inPlace(frames []report.Frame) string {
	if place := userPlace(frames); place != "" {
		return " in " + place
	}
	return ""
}

func numbers(sets ...rankSet) (ranks []int) {
	for _, set := range sets {
		for _, r := range set {
			ranks = append(ranks, r.rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

func named(ranks []int) string { return report.Group{Ranks: ranks}.RankList() }

// subject gives "rank 2 is" or "ranks 0-1, 3 are".
func subject(ranks []int, one, many string) string {
	text := named(ranks)
	if len(ranks) == 1 {
		return text + " " + one
	}
	return text + " " + many
}

// tabulate returns the report's table, with the odd sets first.
func tabulate(sets []rankSet, isOdd func(rankSet) bool) []report.RankSet {
	// Past this many sets, no reader compares callers.
	const mostCompared = 32
	var odd, rest []report.RankSet
	for _, set := range sets {
		first := set[0]
		row := report.RankSet{Ranks: numbers(set), State: first.state, Call: first.call.name, Detail: first.detail, Collective: first.collective, Odd: isOdd(set)}
		for _, r := range set {
			if r.host != "" {
				row.Hosts = append(row.Hosts, r.host)
			}
		}
		slices.Sort(row.Hosts)
		row.Hosts = slices.Compact(row.Hosts)
		if own := userFrames(first.frames); len(own) > 0 {
			if row.Frame = &own[0]; len(sets) <= mostCompared {
				row.Caller = tellingCaller(own, sets)
			}
		}
		if row.Odd {
			odd = append(odd, row)
		} else {
			rest = append(rest, row)
		}
	}
	return append(odd, rest...)
}

// tellingCaller returns the first of the user's frames that differs from those of another set at the same line, or nil.
func tellingCaller(own []report.Frame, sets []rankSet) *report.Frame {
	sameLine := func(a, b report.Frame) bool { return a.Function == b.Function && a.Line == b.Line }
	for _, set := range sets {
		other := userFrames(set[0].frames)
		shared := 0
		for shared < min(len(own), len(other)) && sameLine(own[shared], other[shared]) {
			shared++
		}
		if shared > 0 && shared < len(own) {
			return &own[shared]
		}
	}
	return nil
}
