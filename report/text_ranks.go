package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

var rankHeads = [...]string{"ranks", "host", "in", "at"}

// cells spells a set under rankHeads.
func (s RankSet) cells() [len(rankHeads)]string {
	_, ranks, _ := strings.Cut(Group{Ranks: s.Ranks}.RankList(), " ")
	host := strings.Join(s.Hosts, ", ")
	if len(s.Hosts) > 2 {
		host = fmt.Sprintf("%s and %d more", s.Hosts[0], len(s.Hosts)-1)
	}
	at := ""
	if s.Frame != nil {
		if at = s.Frame.place(); s.Caller != nil {
			at += ", from " + s.Caller.place()
		}
	}
	return [...]string{ranks, host, s.doing(), at}
}

// place gives "train (train.py:9)".
func (f Frame) place() string {
	name, where := f.names()
	return shorten(name, functionWidth) + " (" + where + ")"
}

func (s RankSet) doing() string {
	text := shorten(s.Call, functionWidth)
	switch {
	case s.State == RankRaised:
		kind, _, _ := strings.Cut(s.Detail, ":")
		return "raised " + kind
	case text != "" && s.Detail != "":
		text += " (" + s.Detail + ")"
	case text == "" && s.Detail != "":
		text = s.Detail
	case text == "" && s.State == RankInCollective:
		text = "a collective"
	case text == "":
		text = string(s.State)
	}
	if c := s.Collective; c != nil {
		switch {
		case c.Name == s.Call:
		case c.Finished: // NCCL may pair it with another, and go on
			text += ", after " + c.Name
		default:
			text += ": " + c.Name
		}
		text += fmt.Sprintf(" #%d", c.Sequence)
		if c.Group != "0" {
			text += " of group " + shorten(c.Group, 8)
		}
		// A barrier's tensor is the backend's own.
		if c.Input != "" && !strings.Contains(c.Name, "barrier") {
			text += " " + c.Input
		}
	}
	return text
}

// rankLines draws at most that many sets of ranks as a table, and returns the sets that it left out.
func rankLines(sets []RankSet, most int) (p page, rest []RankSet) {
	if len(sets) == 0 {
		return nil, nil
	}
	if len(sets) > most {
		sets, rest = sets[:most-1], sets[most-1:]
	}
	rows := [][len(rankHeads)]string{rankHeads}
	for _, s := range sets {
		rows = append(rows, s.cells())
	}
	var widths [len(rankHeads)]int
	for _, cells := range rows {
		for i, cell := range cells {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for i, cells := range rows {
		style, mark := plain, " "
		if i == 0 {
			style = dim
		} else if sets[i-1].Odd {
			style, mark = accent, ">"
		}
		line := fmt.Sprintf("  %s %-*s  %-*s  %-*s  %s", mark, widths[0], cells[0], widths[1], cells[1], widths[2], cells[2], cells[3])
		p.add(style, "%s", strings.TrimRight(line, " "))
	}
	if len(rest) > 0 {
		ranks := 0
		for _, s := range rest {
			ranks += len(s.Ranks)
		}
		p.add(dim, "    ... %s at %d other places", counted(ranks, "more rank"), len(rest))
	}
	return p, rest
}

// screenRanks is how many lines of the first screen the table's sets may take.
const screenRanks = 5

// otherRankLines continues the first screen's table.
func (r *Report) otherRankLines() page {
	const most = 32
	_, rest := rankLines(r.Ranks, screenRanks)
	p, _ := rankLines(rest, most)
	return p
}

// waitingSets maps each rank that waits for others to its set.
func (r *Report) waitingSets() map[int]*RankSet {
	sets := map[int]*RankSet{}
	for i := range r.Ranks {
		if s := &r.Ranks[i]; s.State == RankInCollective || s.State == RankInExchange {
			for _, rank := range s.Ranks {
				sets[rank] = s
			}
		}
	}
	return sets
}

// awaitedCall names the calls in which the threads with that stack wait, or returns "" unless all do.
func awaitedCall(sets map[int]*RankSet, s *sharedStack) string {
	const mostNamed = 2
	var calls []string
	for _, rank := range s.ranks {
		set := sets[rank]
		if set == nil || set.Call == "" || set.Frame == nil || set.Frame.Line != s.Frames[s.user].Line {
			return ""
		}
		if len(calls) <= mostNamed && !slices.Contains(calls, set.Call) {
			calls = append(calls, set.Call)
		}
	}
	if len(calls) > mostNamed {
		return "different calls"
	}
	return strings.Join(calls, " or ")
}
