package diagnose

import (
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
	return withoutUnlessAll(withoutUnlessAll(children, (*process).isInBackground), (*process).keepsTime)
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
