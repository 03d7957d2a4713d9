package diagnose

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// Merge joins the reports of a job's ranks into one, and compares the ranks.
// It takes over their contents. Reports without a rank are numbered in order.
func Merge(reports []*report.Report) *report.Report {
	// The rest of the merged report is that of the rank which turns out to be to blame.
	merged := &report.Report{}
	size, first := 0, make([]int, len(reports)+1)
	for i, r := range reports {
		rank := cmp.Or(r.Rank, &i)
		for _, p := range r.Processes {
			p.Rank, p.Host = cmp.Or(p.Rank, rank), cmp.Or(p.Host, r.Host)
			merged.Processes = append(merged.Processes, p)
		}
		size, first[i+1], r.Rank, r.Processes = max(size, r.WorldSize), len(merged.Processes), rank, nil
	}
	group(merged)

	g := &graph{report: merged}
	var ranks []rankFinding
	source := map[*thread]*report.Report{}
	for i, r := range reports {
		// Ids repeat across machines, so each rank has a graph of its own.
		own := newGraph(&report.Report{Processes: merged.Processes[first[i]:first[i+1]]})
		g.threads = append(g.threads, own.threads...)
		f := rankFinding{rank: *r.Rank, left: r.Outcome == report.OutcomeExited || r.Outcome == report.OutcomeSignaled}
		if f.finding = newFinding(report.Blocked, report.Likely, "it exited with status 0 while the others went on", ""); r.Verdict != nil {
			f.Verdict = *r.Verdict
		}
		for _, t := range own.threads {
			if t.Blamed {
				f.culprits, source[t] = append(f.culprits, t), r
			}
		}
		ranks = append(ranks, f)
	}

	failed := slices.IndexFunc(reports, (*report.Report).Failed)
	base := reports[max(failed, 0)]
	if failed >= 0 {
		f := compareRanks(ranks, size)
		if g.record(f); len(f.culprits) > 0 {
			base = source[f.culprits[0]]
		}
	}
	result := *base
	result.Processes, result.Groups, result.Verdict = merged.Processes, merged.Groups, merged.Verdict
	result.Rank, result.WorldSize, result.Gaps = nil, size, nil
	const mostGaps = 32
	for _, r := range append([]*report.Report{base}, reports...) {
		for _, gap := range r.Gaps {
			if len(result.Gaps) < mostGaps && !slices.Contains(result.Gaps, gap) {
				result.Gaps = append(result.Gaps, gap)
			}
		}
	}
	return &result
}
