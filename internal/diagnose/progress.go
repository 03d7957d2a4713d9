package diagnose

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// weighProgress turns a finding into "slow" if the command was still getting somewhere.
func (g *graph) weighProgress(f finding) finding {
	p := g.report.Progress
	if g.standsStill(f) || p.Unread || g.report.Outcome == report.OutcomeDeadlock {
		return f
	}
	progress, dismissed := g.progress(f)
	if progress == "" {
		printsNow := g.report.Elapsed-p.LastOutput < 1+g.report.Elapsed/10
		if dismissed != "" {
			f.note(dismissed)
		} else if f.Kind == report.Spin && p.Repeats >= 3 && printsNow {
			f.note(fmt.Sprintf("its last %d lines of output only repeat earlier ones", p.Repeats))
		}
		return f
	}
	computes := slices.ContainsFunc(g.threads, func(t *thread) bool { return t.state == busy })
	if f.Kind == report.Blocked && len(f.culprits) > 0 && f.culprits[0].awaitsOutsider(g.report.Elapsed) && !computes {
		f.note("another thread was still " + progress + ", which would not end this wait")
		return f
	}
	slow := newFinding(report.Slow, report.Likely, "it was still "+progress, "", f.culprits...)
	if limit := g.report.Limit; limit != nil {
		slow.Advice = "raise the limit (" + limit.Flag + ")"
		if limit.Flag == "--timeout" {
			slow.Advice += ", or use --idle to limit silence instead"
		}
	}
	if len(f.culprits) > 0 && f.culprits[0].state == asleep && f.culprits[0].Activity.Still > g.report.Elapsed/4 {
		t := f.culprits[0]
		slow.note(fmt.Sprintf("but %s has not run for %v: it %s", t.label(), t.Activity.Still, waitText(t, nil)))
	}
	return slow
}

func (g *graph) standsStill(f finding) bool {
	inKernel := f.Kind == report.Uninterruptible && f.culprits[0].Activity.Still >= 1
	return f.Kind == report.Stopped || inKernel || !g.canMove()
}

// progress completes "it was still", or else says why what kept changing was no progress.
func (g *graph) progress(f finding) (progress, dismissed string) {
	p := g.report.Progress
	signs := p.Signs
	if len(signs) == 0 && p.Other != "" { // a stored report may have only that
		signs = []report.Sign{{Text: p.Other, Trend: report.TrendRising}}
	}
	if newsIsFresh(g.relevantNews(), g.report.Elapsed) {
		signs = slices.Insert(slices.Clone(signs), 0, report.Sign{Text: "printing new lines", Trend: p.Trend})
	}
	for _, sign := range signs {
		timer, onTimer := g.onlyTimerBehind(sign, f)
		if !onTimer {
			return sign.Text, ""
		}
		place := ""
		if timer != nil {
			place = timer.in()
		}
		if dismissed == "" {
			dismissed = fmt.Sprintf("it was still %s, but on a timer%s, and with no measure of work that rises", sign.Text, place)
		}
	}
	if progress := g.mpiProgress(); progress != "" {
		return progress, ""
	}
	if slices.ContainsFunc(f.trail, (*thread).keepsGettingResults) {
		return "getting the results that it waited for", ""
	}
	return "", dismissed
}

// mpiProgress completes "it was still" for a job whose calls of MPI return. Some ranks can go on with each
// other while one is stuck, so all are asked. Only main threads count, as another may keep a heartbeat going.
func (g *graph) mpiProgress() string {
	trees, _ := g.rankTrees()
	allRun, allExchange := true, len(trees) >= max(2, g.report.WorldSize)
	for _, tree := range trees {
		main := mainThreadOf(tree)
		allRun = allRun && (main == nil || main.Activity.Still == 0)
		allExchange = allExchange && main != nil && main.Activity.LeftExchange
	}
	leftCollective := func(t *thread) bool { return t.TID == t.process.PID && t.Activity.LeftCollective }
	switch {
	case allRun && slices.ContainsFunc(g.threads, leftCollective):
		return "finishing collectives"
	case allExchange:
		return "exchanging messages between all its ranks"
	}
	return ""
}

// onlyTimerBehind reports whether a timer accounts for a sign, which is then no progress. timer is nil if its thread has ended.
func (g *graph) onlyTimerBehind(sign report.Sign, f finding) (timer *thread, found bool) {
	if sign.Trend == report.TrendRising {
		return nil, false
	}
	sources, known := g.sourcesOf(sign)
	isLoggers := sign.Trend == report.TrendWandering || sign.Trend == report.TrendCounting
	if len(sources) == 0 { // a timer that starts a thread for each line
		return nil, isLoggers
	}
	first := slices.IndexFunc(sources, (*thread).isTimer)
	if first < 0 {
		return nil, false
	}
	timer = sources[first]
	onlyTimers := !slices.ContainsFunc(sources, func(t *thread) bool { return !t.isTimer() })
	// Where the writer was not seen, such lines are likelier a logger's than a worker's.
	likelyLogger := isLoggers && !known
	if !onlyTimers && !likelyLogger {
		return nil, false
	}
	// A thread that the others wait for may well pause between its steps.
	awaited := map[*thread]bool{}
	for _, t := range slices.Concat(f.trail, f.culprits) {
		awaited[t] = true
	}
	pausesAtWork := func(t *thread) bool { return t.isTimer() && (awaited[t] || t.inTask) }
	return timer, sign.Trend == report.TrendWandering || !slices.ContainsFunc(sources, pausesAtWork)
}

// sourcesOf returns the threads that were seen to write or, failing that, those that have run.
func (g *graph) sourcesOf(sign report.Sign) (sources []*thread, known bool) {
	inScope := func(t *thread) bool { return sign.PID == 0 || t.process.PID == sign.PID }
	loops := map[*thread]bool{}
	for _, tid := range g.report.Progress.Writers {
		switch t := g.byTID[tid]; {
		case t == nil, !inScope(t):
		case slices.ContainsFunc(t.Frames, isGoFrame): // any goroutine may have used it
		case len(t.process.byTask) > 0 && t.state != busy: // or any asyncio task
			loops[t] = true
		default:
			sources = append(sources, t)
		}
	}
	if known = len(sources) > 0; !known {
		for _, t := range g.threads {
			hasRun := t.state == busy || t.state == polling || t.state == waitsForGPU || t.isTimer() || loops[t]
			if inScope(t) && hasRun && t.process.Death == nil {
				sources = append(sources, t)
			}
		}
	}
	// A launcher or a tee only passes lines on.
	if own := slices.DeleteFunc(slices.Clone(sources), func(t *thread) bool { return !t.hasUser() }); len(own) > 0 {
		return own, known
	}
	return sources, known
}

func isGoFrame(f report.Frame) bool { return f.Language == "go" }

// isTimer reports whether t spends nearly all its time waiting for the clock.
func (t *thread) isTimer() bool {
	const mostLoad = 0.25
	if t.Activity.Load > mostLoad {
		return false
	}
	switch t.wait.Kind {
	case report.WaitChild: // a shell's loop
		return slices.ContainsFunc(t.process.children, func(child *process) bool { return len(child.Argv) > 0 && path.Base(child.Argv[0]) == "sleep" })
	case report.WaitSleep:
		return t.state == polling || t.onTimer()
	case "", report.WaitGIL: // caught awake
		return t.onTimer()
	}
	return t.onTimer() && t.wait.Timed && t.wait.Kind != report.WaitSocket
}

// keepsGettingResults reports whether t is woken again and again from a wait that only finished work ends.
func (t *thread) keepsGettingResults() bool {
	a := t.Activity
	// An event loop wakes for any of its tasks.
	runsLoop := slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return strings.Contains(f.File, "/asyncio/") })
	return t.traits().forResult && !runsLoop && !t.wait.Timed && t.state == polling && a.Still == 0 && a.Wakeups > 2
}

// awaitsOutsider reports whether t has long been in a wait that the work of other threads does not end.
func (t *thread) awaitsOutsider(elapsed report.Seconds) bool {
	pauses := t.wait.Kind == report.WaitSignal && t != t.process.lead
	needsOutsider := pauses || t.wait.Kind == report.WaitStdin
	return needsOutsider && !t.wait.Timed && t.Activity.Still > elapsed/4
}

// relevantNews leaves out what came before the stretch that the limit is on: the silence, or the test.
func (g *graph) relevantNews() []report.Seconds {
	news, limit := g.report.Progress.News, g.report.Limit
	for limit != nil && limit.Flag != "--timeout" && len(news) > 0 && news[0] <= g.report.Elapsed-limit.Seconds {
		news = news[1:]
	}
	return news
}

// canMove reports whether any thread is active, or will wake by itself or from outside.
func (g *graph) canMove() bool {
	return slices.ContainsFunc(g.threads, func(t *thread) bool {
		mayWake := t.state != asleep || t.wait.Timed || t.Activity.Still == 0 || len(t.wait.Outsiders) > 0 || t.process.HandlesSignals
		if t.traits().needsThread && !mayWake {
			return false
		}
		return t.state != idle
	})
}

// newsIsFresh reports whether the silence at the end is no longer than the pauses between earlier news.
func newsIsFresh(news []report.Seconds, now report.Seconds) bool {
	const (
		enough = 3
		recent = 6    // the pauses that count
		slack  = 2.5  // times the longest of them
		jitter = 0.25 // seconds that a loaded machine may add
	)
	if len(news) < enough {
		return false
	}
	// The second longest pause, so that one slow step, such as the set-up, sets no expectation.
	var longest, second report.Seconds
	for i := max(1, len(news)-recent); i < len(news); i++ {
		pause := news[i] - news[i-1]
		longest, second = max(longest, pause), max(second, min(longest, pause))
	}
	silence := now - news[len(news)-1]
	return silence <= max(slack*second, jitter) && silence < now/2
}
