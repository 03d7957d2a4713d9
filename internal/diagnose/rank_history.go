package diagnose

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// A meeting names the collectives of different ranks that meet each other.
type meeting struct {
	backend, group string
	sequence       int
}

func meetingOf(c report.Collective) meeting { return meeting{c.Backend, c.Group, c.Sequence} }

// signature is equal for collectives that fit each other.
func signature(c report.Collective) string {
	// In the others, such as all_to_all and scatter, ranks may pass different tensors.
	if slices.Contains([]string{"all_reduce", "broadcast", "reduce", "_allgather_base", "_reduce_scatter_base"}, c.Name) && c.Input != "" {
		return c.Name + " of " + c.Input
	}
	return c.Name
}

// unfinished returns the oldest collective that a rank has started and not finished, or nil.
func unfinished(history []report.Collective) *report.Collective {
	if i := slices.IndexFunc(history, func(c report.Collective) bool { return !c.Finished }); i >= 0 {
		return &history[i]
	}
	return nil
}

// entryAt returns a rank's part in a meeting, or nil. A coalesced collective has several entries, and the first stands for them.
func entryAt(history []report.Collective, m meeting) *report.Collective {
	if i := slices.IndexFunc(history, func(c report.Collective) bool { return meetingOf(c) == m }); i >= 0 {
		return &history[i]
	}
	return nil
}

// firstMismatch returns the earliest meeting to which ranks brought different collectives, and which not all have finished.
func firstMismatch(ranks []*rankFinding) (first meeting, found bool) {
	type tally struct {
		signature      string
		differs, stuck bool
	}
	tallies := map[meeting]tally{}
	for _, r := range ranks {
		counted := map[meeting]bool{}
		for _, c := range r.history {
			m := meetingOf(c)
			if counted[m] { // as in entryAt
				continue
			}
			counted[m] = true
			t := tallies[m]
			t.signature = cmp.Or(t.signature, signature(c))
			t.differs, t.stuck = t.differs || t.signature != signature(c), t.stuck || !c.Finished
			tallies[m] = t
		}
	}
	for m, t := range tallies {
		earlier := cmp.Or(cmp.Compare(m.sequence, first.sequence), cmp.Compare(m.group, first.group), cmp.Compare(m.backend, first.backend)) < 0
		if !t.differs || !t.stuck {
			continue
		}
		if !found || earlier {
			first, found = m, true
		}
	}
	return first, found
}

// readHistories gives each rank the collective by which it is compared, and reports whether those are a mismatch.
func readHistories(ranks []*rankFinding) (mismatch bool) {
	m, mismatch := firstMismatch(ranks)
	anyUnfinished := slices.ContainsFunc(ranks, func(r *rankFinding) bool { return unfinished(r.history) != nil })
	for _, r := range ranks {
		own := unfinished(r.history)
		switch {
		case r.state == report.RankOnGPU && own != nil:
			r.state, r.call.name = report.RankInCollective, own.Name
		case r.state == report.RankOnGPU && anyUnfinished && len(r.history) > 0:
			r.state, r.detail = report.RankElsewhere, "waits for its GPU" // which runs no collective
		case r.state == report.RankInCollective && own != nil:
			r.call.name = cmp.Or(r.call.name, own.Name)
		}
		if mismatch {
			r.collective = entryAt(r.history, m)
		} else if r.state == report.RankInCollective {
			r.collective = own
		}
	}
	return mismatch
}
