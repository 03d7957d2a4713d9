package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// This file explains processes that should have ended.

// noteBlockedSignals names a process on the trail that was told to end, and has not taken the signal.
func (g *graph) noteBlockedSignals(f *finding) {
	if f.Kind != report.Blocked && f.Kind != report.Spin {
		return
	}
	for _, t := range f.trail {
		// The signal that interrupted the run may have gone to the whole group, long after the hang began.
		signals := slices.DeleteFunc(slices.Clone(t.process.BlockedSignals), func(name string) bool {
			return g.report.Outcome == report.OutcomeInterrupted && g.report.ExitCode == interruptedBy[name]
		})
		if len(signals) == 0 || t.process == f.trail[0].process {
			continue
		}
		note := fmt.Sprintf("%s was sent %s, which it blocks: the signal is still pending", t.process.label(), strings.Join(signals, " and "))
		f.Notes = slices.Insert(f.Notes, 0, note)
		f.Advice = "a signal mask is inherited across fork and exec: unblock the signal in the child before exec, or at its start"
		return
	}
}

// interruptedBy holds the exit status of a run that each signal has interrupted.
var interruptedBy = map[string]int{"SIGHUP": 129, "SIGINT": 130, "SIGQUIT": 131, "SIGTERM": 143}

// survivors returns a few distinct threads of those that keep a process alive after its main thread.
func (p *process) survivors() []*thread {
	return p.those("survivors", "", func(t *thread) bool { return t.state != idle })
}

// standsOut reports whether there is a reason to prefer t to the other survivors of its process.
func (t *thread) standsOut() bool { return t.posture >= engaged || len(t.process.survivors()) < 2 }

// describeSurvivors blames nobody: every thread must end before the process does.
func describeSurvivors(p *process) finding {
	const most = 3
	summary := fmt.Sprintf("the main thread of %s has ended, and the process lasts until its %d other threads do", p.label(), len(p.members))
	f := newFinding(report.Blocked, report.Likely, summary, "after pthread_exit in main, every thread must end by itself: stop them, or call exit")
	for _, t := range p.survivors()[:min(len(p.survivors()), most)] {
		f.note(f.spare(t, t.doing()))
	}
	return f
}

// linkToProcess is a link that names the process at its end, and none of its threads.
func linkToProcess(waiter *thread, e edge) report.Link {
	l, p := placedLink(waiter, e), e.to.process
	l.Text = strings.Replace(l.Text, l.Holder, p.label(), 1)
	l.Holder, l.HolderTID = p.label(), p.PID
	return l
}
