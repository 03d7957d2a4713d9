package diagnose

import (
	"math"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// This file tells which of its children a shell, or a program like one, is waiting for. The kernel only says "any".

// awaitedChildren leaves out those of t's children that run in the background, and then those that only keep time.
func (t *thread) awaitedChildren(children []*process) []*process {
	if !t.delegates() {
		return children
	}
	// A shell that keeps waking runs one command after another, though it may be found between two.
	if t.state == polling {
		return slices.DeleteFunc(slices.Clone(children), (*process).isInBackground)
	}
	// bash leaves SIGINT alone in a background subshell. But the shell cannot have waited for one, if it went on to start another job.
	latestJob := latestInBackground(children)
	isLeftRunning := func(p *process) bool { return latestJob != nil && p.keepsTime() && p.startedBefore(latestJob) }
	isAside := func(p *process) bool { return p.isInBackground() || isLeftRunning(p) }
	return withoutUnlessAll(withoutUnlessAll(children, isAside), (*process).keepsTime)
}

func latestInBackground(children []*process) (latest *process) {
	for _, p := range children {
		if !p.isInBackground() {
			continue
		}
		if latest == nil || latest.startedBefore(p) {
			latest = p
		}
	}
	return latest
}

// startedBefore goes by pid within one tick of the kernel's clock.
func (p *process) startedBefore(other *process) bool {
	const tick = 0.01
	if lead := float64(p.Age - other.Age); math.Abs(lead) > tick {
		return lead > 0
	}
	return p.PID < other.PID
}

func withoutUnlessAll(all []*process, drop func(*process) bool) []*process {
	if rest := slices.DeleteFunc(slices.Clone(all), drop); len(rest) > 0 {
		return rest
	}
	return all
}

// isInBackground goes by POSIX: a script's shell starts what ends in & with SIGINT ignored.
func (p *process) isInBackground() bool {
	return p.IgnoresInterrupt && p.parent != nil && !p.parent.IgnoresInterrupt
}

// keepsTime reports whether p is a subshell that only waits for a sleep, as a script's keep-alive or time limit does.
func (p *process) keepsTime() bool {
	if p.lead == nil || !p.lead.isForked() || p.lead.stack.ownCode || len(p.members) > 1 {
		return false
	}
	isBetweenTurns := p.lead.State == "R" && p.lead.state != busy
	if p.lead.wait.Kind != report.WaitChild && !isBetweenTurns {
		return false
	}
	return !slices.ContainsFunc(p.children, func(child *process) bool { return child.lead != nil && !child.lead.onlySleeps() })
}

// onlySleeps reports whether t is all of a program that sleeps, or that has only just started.
func (t *thread) onlySleeps() bool {
	if len(t.process.members) > 1 || len(t.process.children) > 0 || t.stack.ownCode {
		return false
	}
	isStarting := t.State == "R" && t.Activity.Window == 0
	return isStarting || t.wait.Kind == report.WaitSleep
}
