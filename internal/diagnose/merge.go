package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// Merge joins the reports of a job's ranks, or of its machines, into one, and compares the ranks.
// It takes over their contents. Reports without a rank are numbered in order.
func Merge(reports []*report.Report) *report.Report {
	merged := &report.Report{}
	size, first := 0, make([]int, len(reports)+1)
	for i, r := range reports {
		if len(r.Ranks) == 0 {
			r.Rank = cmp.Or(r.Rank, &i)
		}
		for _, p := range r.Processes {
			if p.Host = cmp.Or(p.Host, r.Host); len(r.Ranks) == 0 {
				p.Rank = cmp.Or(p.Rank, r.Rank)
			}
			merged.Processes = append(merged.Processes, p)
		}
		size, first[i+1] = max(size, r.WorldSize), len(merged.Processes)
	}
	group(merged)

	g := &graph{report: merged}
	var ranks []*rankFinding
	source := map[*rankFinding]*report.Report{}
	firstLimit := firstLimitAt(reports)
	for i, r := range reports {
		// Ids repeat across machines, so each report has a graph of its own.
		r.Processes = merged.Processes[first[i]:first[i+1]]
		own := newGraph(r)
		own.markGPUWaiters()
		g.threads = append(g.threads, own.threads...)
		for _, rank := range own.storedRanks(firstLimit) {
			ranks, source[rank] = append(ranks, rank), r
		}
	}

	// The rest of the merged report is that of the rank which turns out to be to blame.
	failed := slices.IndexFunc(reports, (*report.Report).Failed)
	base := reports[max(failed, 0)]
	if failed >= 0 && len(ranks) > 0 {
		var f finding
		f, merged.Ranks = compareRanks(ranks, size)
		g.record(f)
		if i := slices.IndexFunc(ranks, func(r *rankFinding) bool { return r.rank == merged.Ranks[0].Ranks[0] }); i >= 0 && source[ranks[i]].Failed() {
			base = source[ranks[i]]
		}
	}
	result := *base
	result.Processes, result.Groups, result.Verdict, result.Ranks = merged.Processes, merged.Groups, merged.Verdict, merged.Ranks
	result.Rank, result.WorldSize = nil, size
	result.Gaps, result.GPU = joinGaps(base, reports), joinGPUs(base, reports)
	return &result
}

// storedRanks returns the ranks in the graph's report. firstLimit is when the first rank of the job was captured; it may be zero.
func (g *graph) storedRanks(firstLimit time.Time) []*rankFinding {
	r := g.report
	if len(r.Ranks) > 0 { // that of a launcher
		trees, _ := g.rankTrees()
		return withExceptions(g.examineRanks(trees), r)
	}
	stored := finding{}
	if r.Verdict != nil {
		stored.Verdict = *r.Verdict
	}
	for _, t := range g.threads {
		if t.Blamed {
			stored.culprits = append(stored.culprits, t)
		}
	}
	rank := &rankFinding{finding: stored, host: r.Host, state: report.RankUnknown}
	switch {
	case hasEnded(r):
		rank.endedAs(r)
		// Once a rank has been ended at its limit, its peers lose their connections, or the launcher ends them.
		endedLate := !firstLimit.IsZero() && endOf(r).After(firstLimit)
		rank.endedAt, rank.bystander = endOf(r), rank.bystander || endedLate
	case len(g.processes) > 0 && g.processes[0].Death == nil:
		rank = g.examineRank(g.processes, &stored)
	case len(stored.culprits) > 0:
		rank.state, rank.frames = report.RankElsewhere, stored.culprits[0].Frames
	}
	rank.rank = *r.Rank
	return []*rankFinding{rank}
}

// endedAs records how a rank whose command ended by itself did so.
func (r *rankFinding) endedAs(own *report.Report) {
	stored := r.finding
	if stored.Kind == report.OOM || stored.Kind == report.GPUFault {
		r.state = report.RankCrashed
		return
	}
	death := &report.Death{Signal: own.Signal, ExitCode: own.ExitCode}
	if stored.Kind != report.Crash {
		stored = newFinding(report.Crash, report.Likely, "", "see that rank's own output")
	}
	r.ended(stored, death)
	if exceptions := exceptionsOf(own); own.ExitCode == 1 && len(exceptions) > 0 {
		r.raised(exceptions[len(exceptions)-1])
	}
}

func hasEnded(r *report.Report) bool {
	return r.Outcome == report.OutcomeExited || r.Outcome == report.OutcomeSignaled
}

func endOf(r *report.Report) time.Time { return timeOf(r, r.Elapsed) }

func timeOf(r *report.Report, at report.Seconds) time.Time {
	return r.Started.Add(time.Duration(float64(at) * float64(time.Second)))
}

func firstLimitAt(reports []*report.Report) (first time.Time) {
	for _, r := range reports {
		if r.Limit == nil || r.Started.IsZero() {
			continue
		}
		if first.IsZero() || endOf(r).Before(first) {
			first = endOf(r)
		}
	}
	return first
}

func joinGaps(base *report.Report, reports []*report.Report) (gaps []report.Gap) {
	const most = 32
	for _, r := range append([]*report.Report{base}, reports...) {
		for _, gap := range r.Gaps {
			if len(gaps) < most && !slices.Contains(gaps, gap) {
				gaps = append(gaps, gap)
			}
		}
	}
	return gaps
}

// joinGPUs adds what the other ranks' GPUs were running to the base's account of its machine.
func joinGPUs(base *report.Report, reports []*report.Report) *report.GPU {
	var joined *report.GPU
	if base.GPU != nil {
		joined = new(*base.GPU)
	}
	for _, r := range reports {
		switch {
		case r == base || r.GPU == nil:
		case joined == nil:
			joined = new(*r.GPU)
		default:
			joined.Kernels = append(joined.Kernels, r.GPU.Kernels...)
			joined.Queues = append(joined.Queues, r.GPU.Queues...)
			joined.IdlePIDs = append(joined.IdlePIDs, r.GPU.IdlePIDs...)
		}
	}
	return joined
}
