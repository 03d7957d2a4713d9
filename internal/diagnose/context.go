package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// This file adds to a finding what a reader needs beside the culprit. None of it is blame.

// noteCandidates lists the threads that the end of a trail may wait for, though the evidence is not enough to say so.
func (g *graph) noteCandidates(f *finding, end *thread) {
	const most = 2
	known := end.traits()
	if end.posture == stuck || end.waitsForOutside() || end.wait.Lost != "" {
		return
	}
	var candidates []edge
	for _, e := range end.trail.passed {
		// That a thread is idle matters only if it is the one that should have acted.
		sharesObject := e.evidence == report.EvidenceRefers && e.to.stack.ownCode && !e.to.wait.Periodic
		if e.to.posture >= paused || e.evidence == report.EvidenceWakes || sharesObject {
			candidates = append(candidates, e)
		}
	}
	if known.inMemory && end.wait.Address != 0 {
		for _, t := range end.process.those("waiters", end.wait.Address.String(), end.sharesResource) {
			candidates = append(candidates, edge{to: t})
		}
	}
	waits := end.state != busy || end.spinsInPlace()
	unlinked := end.process.those("unlinked", "", func(t *thread) bool { return t.posture >= paused && t.stack.ownCode && !t.awaitsSubtests() })
	for _, t := range slices.Concat(unlinked, end.process.childLeads(), end.sharers()) {
		if mayExplain := waits && t.stack.ownCode; mayExplain || t.posture >= engaged {
			candidates = append(candidates, edge{to: t})
		}
	}
	wakes := func(e edge) bool { return e.evidence == report.EvidenceWakes }
	slices.SortStableFunc(candidates, func(a, b edge) int {
		return cmp.Or(compareBool(wakes(b), wakes(a)), cmp.Compare(b.to.posture, a.to.posture))
	})
	shown := map[int]bool{end.Group: true}
	for _, t := range f.trail {
		shown[t.Group] = true
	}
	noted := 0
	for _, e := range candidates {
		rival := end.sharesResource(e.to)
		isVictim := g.trace(e.to).to == end && !e.to.trail.weak()
		if possible := rival || end.mayWaitFor(e.to); !possible || isVictim || noted == most || shown[e.to.Group] {
			continue
		}
		shown[e.to.Group], noted = true, noted+1
		tie := "no link to it was found"
		switch {
		case rival && known.exclusive:
			tie = "it may hold the lock already"
		case rival:
			tie = "that is the same wait"
		case wakes(e):
			tie = "its code would end this wait"
		case e.evidence == report.EvidenceRefers:
			tie = "it refers to the same object"
		}
		f.note(f.spare(e.to, e.to.doing()+"; "+tie))
	}
}

// addWaiters extends the chain by the threads off the trail that wait for a culprit. One of them may be what the culprit needs.
func (g *graph) addWaiters(f *finding) {
	const longestChain, most = 5, 2
	blamed, shown := map[*thread]bool{}, map[int]bool{}
	for _, t := range f.culprits {
		blamed[t], shown[t.Group] = true, true
	}
	for _, t := range f.trail {
		shown[t.Group] = true
	}
	waiters := map[*thread]edge{}
	var order []*thread
	for _, t := range g.threads {
		if shown[t.Group] || t.process.Death != nil || t.wait.Kind == report.WaitGIL || t.posture < engaged || t.awaitsSubtests() {
			continue
		}
		edges := append([]edge{{to: g.byTID[t.wait.Holder], evidence: report.EvidenceRecorded}}, g.readReleasers(t)...)
		if taken := g.trace(t).edge; !taken.weak() {
			edges = append(edges, taken)
		}
		if i := slices.IndexFunc(edges, func(e edge) bool { return blamed[e.to] }); i >= 0 {
			waiters[t], order, shown[t.Group] = edges[i], append(order, t), true
		}
	}
	slices.SortFunc(order, compareThreads)
	for _, t := range order[:min(len(order), most, max(0, longestChain-len(f.Chain)))] {
		f.Chain = append(f.Chain, placedLink(t, waiters[t]))
	}
}

// How runtimes announce that a thread, task or worker has ended with an error.
var (
	threadDied = lazyRegexp(`Exception in thread "?([^":]+)[":]|thread '([^']+)'(?: \(\d+\))? panicked at|^Process (\S*(?:Process|Worker)-[\d:]*\d):$|` +
		`future: <Task finished name='[^']*' coro=<(\S+\(\))`)
	errorLine = lazyRegexp(`(?:^|\s)((?:\w+\.)*\w*(?:Error|Exception|Exit|Interrupt|Empty|Full)\b(?::.*)?)$`)
)

// lazyRegexp compiles an expression at its first use, which keeps it out of every run's start.
func lazyRegexp(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// noteDeadThread quotes the output's last word of a thread that died, where the culprit waits for what may have been its work.
func (g *graph) noteDeadThread(f *finding) {
	if len(f.culprits) == 0 {
		return
	}
	isExplained := f.Certainty == report.Proven && f.culprits[0].wait.Lost == ""
	if isExplained || f.culprits[0].state > busy {
		return
	}
	tail := g.report.OutputTail
	for i, line := range slices.Backward(tail) {
		match := threadDied().FindStringSubmatch(line.Text)
		if match == nil {
			continue
		}
		text := "the output shows that " + strings.Join(match[1:], "") + " has died"
		if cause := causeOfDeath(tail[i:]); cause != "" {
			text += ": " + cause
		}
		f.Notes = slices.Insert(f.Notes, 0, text)
		return
	}
}

// causeOfDeath returns the error from a traceback that starts at the first line.
func causeOfDeath(lines []report.Line) string {
	const longest = 160
	cause := ""
	if strings.Contains(lines[0].Text, " panicked at") && len(lines) > 1 {
		cause = lines[1].Text
	}
	for i := 0; i < len(lines) && cause == ""; i++ {
		if match := errorLine().FindStringSubmatch(lines[i].Text); match != nil && !strings.HasPrefix(lines[i].Text, " ") {
			cause = match[1]
		}
	}
	return strings.ToValidUTF8(cause[:min(len(cause), longest)], "")
}
