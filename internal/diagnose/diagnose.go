// Package diagnose says why a command hung or died. It is a pure function of
// the evidence in a report, and takes time linear in the number of threads.
// docs/verdicts.md gives the rules in prose.
package diagnose

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// A finding is a verdict in the making.
type finding struct {
	report.Verdict
	culprits []*thread
	// trail holds the threads that the chain passes through, from where the trace began to the culprit.
	trail []*thread
	// spared holds the note on each thread that is named and not blamed.
	spared map[*thread]string
	// fault is the GPU error that the summary tells of, if it tells of one.
	fault report.Fault
}

func newFinding(kind report.Kind, certainty report.Certainty, summary, advice string, culprits ...*thread) finding {
	blame := report.BlameProgram
	if kind == report.Unknown {
		blame = report.BlameUnknown
	}
	return finding{Verdict: report.Verdict{Kind: kind, Certainty: certainty, Blame: blame, Summary: summary, Advice: advice}, culprits: culprits}
}

func (f *finding) note(text string) { f.Notes = append(f.Notes, text) }

// spare returns the note that t is not blamed, in place of any earlier one.
func (f *finding) spare(t *thread, doing string) string {
	f.dropNoteOn(t)
	if f.spared == nil {
		f.spared = map[*thread]string{}
	}
	f.spared[t] = "not blamed: " + t.label() + " " + doing
	return f.spared[t]
}

func (f *finding) dropNoteOn(t *thread) {
	if i := slices.Index(f.Notes, f.spared[t]); i >= 0 {
		f.Notes = slices.Delete(f.Notes, i, i+1)
	}
}

// Report sets r's verdict and groups, marks the culprits, and names the test if
// the stacks show it. It may be called again when evidence has been added.
func Report(r *report.Report) {
	group(r)
	g := newGraph(r)
	g.markOtherGPUs()
	switch {
	case !hasEnded(r):
		g.record(g.hang())
	case r.ExitCode != 0:
		g.record(g.failure())
	}
}

// hang explains a tree that was still running.
func (g *graph) hang() finding {
	g.markGPUWaiters()
	f, proven := g.provenDeadlock()
	byRank, parallel := g.compareLocalRanks()
	if !proven {
		if f = byRank; !parallel {
			f = g.explain(g.entry())
		}
		f = g.weighProgress(f)
	}
	if f.Kind != report.Slow {
		g.addWaiters(&f)
		g.noteDeadThread(&f)
	} else {
		for i := range g.report.Ranks { // where ranks that move were caught is chance
			g.report.Ranks[i].Odd = false
		}
	}
	f = g.weighDeaths(f)
	f = g.weighFaults(f)
	g.weighMachine(&f)
	return f
}

func (g *graph) record(f finding) {
	for _, t := range g.threads {
		t.Blamed = false
	}
	f.Culprits = []int{}
	for _, t := range f.culprits {
		if !t.Blamed && t.TID != 0 {
			f.Culprits = append(f.Culprits, t.TID)
		}
		t.Blamed = true
	}
	g.report.Verdict = &f.Verdict
	if g.report.Test == "" {
		g.report.Test = g.runningTest(f.culprits, f.trail)
	}
}
