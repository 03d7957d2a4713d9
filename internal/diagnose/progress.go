package diagnose

import (
	"fmt"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// weighProgress turns a finding into "slow" if the command was still getting somewhere.
func (g *graph) weighProgress(f finding) finding {
	p := g.report.Progress
	progress := p.Other
	if newsIsFresh(g.relevantNews(), g.report.Elapsed) {
		progress = "printing new lines"
	}
	standsStill := f.Kind == report.Stopped || f.Kind == report.Uninterruptible && f.culprits[0].Activity.Still >= 1 || !g.canMove()
	if progress == "" || standsStill || p.Unread || g.report.Outcome == report.OutcomeDeadlock {
		if f.Kind == report.Spin && p.Repeats >= 3 && g.report.Elapsed-p.LastOutput < 1+g.report.Elapsed/10 {
			f.note(fmt.Sprintf("its last %d lines of output only repeat earlier ones", p.Repeats))
		}
		return f
	}
	if f.Kind == report.Blocked && len(f.culprits) > 0 && f.culprits[0].isPastHelp(g.report.Elapsed) && !slices.ContainsFunc(g.threads, func(t *thread) bool { return t.state == busy }) {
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

// isPastHelp reports whether t has long been in a wait that the work of other threads does not end.
func (t *thread) isPastHelp(elapsed report.Seconds) bool {
	kind := t.wait.Kind
	return (kind == report.WaitStdin || kind == report.WaitSignal && t != t.process.lead) && !t.wait.Timed && t.Activity.Still > elapsed/4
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
		if t.traits().needsThread {
			return t.state != idle && (t.state != asleep || t.wait.Timed || t.Activity.Still == 0 || len(t.wait.Outsiders) > 0 || t.process.HandlesSignals)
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
