package report

import (
	"cmp"
	"slices"
	"strconv"
)

// maxTimelineRows keeps the page readable when thousands of threads all behave differently.
const maxTimelineRows = 100

// A threadHistory is the last step of what some threads were seen to do. Threads
// that looked alike in every poll end up with the same one, and share a row.
type threadHistory struct {
	earlier *threadHistory
	poll    int
	seen    *PolledThreads
}

type timelineRow struct {
	history *threadHistory
	tids    []int
	// culprit is the label of a blamed thread, which has a row of its own.
	culprit string
}

func timelineRows(r *Report) []*timelineRow {
	type threadID struct{ pid, tid int }
	var order []threadID
	histories := map[threadID]*threadHistory{}
	for i := range r.Timeline {
		for n := range r.Timeline[i].Threads {
			seen, next := &r.Timeline[i].Threads[n], map[*threadHistory]*threadHistory{}
			for _, tid := range seen.TIDs {
				id := threadID{seen.PID, tid}
				earlier := histories[id]
				if earlier == nil {
					order = append(order, id)
				}
				if next[earlier] == nil {
					next[earlier] = &threadHistory{earlier, i, seen}
				}
				histories[id] = next[earlier]
			}
		}
	}

	culprits := map[threadID]string{}
	for _, c := range r.culprits() {
		culprits[threadID{c.process.PID, c.TID}] = c.Label(c.process)
	}
	type rowKey struct {
		history *threadHistory
		culprit string
	}
	var rows []*timelineRow
	byKey := map[rowKey]*timelineRow{}
	for _, id := range order {
		key := rowKey{histories[id], culprits[id]}
		if byKey[key] == nil {
			byKey[key] = &timelineRow{history: key.history, culprit: key.culprit}
			rows = append(rows, byKey[key])
		}
		byKey[key].tids = append(byKey[key].tids, id.tid)
	}
	slices.SortStableFunc(rows, func(a, b *timelineRow) int { return htmlTrueFirst(a.culprit != "", b.culprit != "") })
	return rows
}

func (p htmlPage) timeline(r *Report) {
	rows := timelineRows(r)
	if len(rows) == 0 {
		return
	}
	// A poll stands until the next one. The last needs some width even if it came at the very end.
	edges := make([]Seconds, 0, len(r.Timeline)+1)
	for _, poll := range r.Timeline {
		edges = append(edges, poll.At)
	}
	first, last := edges[0], r.Timeline[len(r.Timeline)-1]
	end := max(r.Elapsed, last.Until, last.At)
	edges = append(edges, max(end, last.At+(end-first)/12, first+0.001))

	p.printf(`<h2>Threads over time</h2><p class="legend"><i class="R"></i>running <i class="S"></i>asleep ` +
		`<i class="D"></i>uninterruptible <i class="T"></i>stopped <i class="Z"></i>dead</p><div class="timeline">` + "\n")
	for _, row := range rows[:min(len(rows), maxTimelineRows)] {
		name, who := row.history.seen.Name, "tid "+strconv.Itoa(row.tids[0])
		if row.culprit != "" {
			name, who = row.culprit, ""
		} else if len(row.tids) > 1 {
			who = strconv.Itoa(len(row.tids)) + " threads"
		}
		p.printf(`<div class="%s" title="pid %d">%s <small>%s</small></div><div class="track">`,
			htmlIf(row.culprit != "", "blamed"), row.history.seen.PID, name, who)
		p.track(row.history, edges)
		p.printf("</div>\n")
	}
	p.printf(`<div></div><div class="axis"><span>%s</span><span>%s</span></div></div>`+"\n", first.String(), end.String())
	if len(rows) > maxTimelineRows {
		p.printf(`<p class="dim">%d more rows are left out; the JSON report has them.</p>`+"\n", len(rows)-maxTimelineRows)
	}
}

// track draws a history, latest first, with one bar for each stretch in the same state and call.
func (p htmlPage) track(h *threadHistory, edges []Seconds) {
	span := edges[len(edges)-1] - edges[0]
	for ; h != nil; h = h.earlier {
		seen, until := h.seen, edges[h.poll+1]
		for e := h.earlier; e != nil && e.poll == h.poll-1 && e.seen.State == seen.State && e.seen.Syscall == seen.Syscall; e = e.earlier {
			h = e
		}
		from, doing := edges[h.poll], cmp.Or(seen.Syscall, seen.Wchan, seen.State)
		p.printf(`<span class="%s" style="left:%.2f%%;width:%.2f%%" title="state %s, %s, first seen at %s">%s</span>`,
			stateClass(seen.State), 100*(from-edges[0])/span, 100*(until-from)/span, seen.State, doing, from.String(), doing)
	}
}

func stateClass(state string) string {
	switch state {
	case "R", "D", "T", "Z":
		return state
	case "t":
		return "T"
	case "X":
		return "Z"
	}
	return "S"
}

func htmlIf(holds bool, text string) string {
	if holds {
		return text
	}
	return ""
}

func htmlTrueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
