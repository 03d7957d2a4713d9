package capture

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/lang/goroutine"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// mostMigrants bounds the running goroutines that are searched for among the threads' stacks.
	mostMigrants = 256
	// mostHosts bounds the threads that are asked whether they have begun to run.
	mostHosts = 256
)

// A migrant is a busy goroutine that Go's scheduler has moved from thread to thread while their stacks were taken.
type migrant struct {
	looks    []look
	activity report.Activity
}

// newHosts returns the threads of a Go program that have begun to run since the busy ones
// were chosen. A busy goroutine may have moved to one of them, and would be seen nowhere.
func (t *target) newHosts(busy []*thread) (hosts []*thread) {
	if len(t.goroutines) == 0 {
		return nil
	}
	for i := range min(len(t.threads), mostHosts) {
		th := &t.threads[i]
		if len(busy)+len(hosts) >= burstThreads || len(th.looks) == 0 || slices.Contains(busy, th) {
			continue
		}
		if call, _ := t.syscall(th); call.Running {
			hosts = append(hosts, th)
		}
	}
	return hosts
}

// followMigrants takes the looks at such goroutines away from the threads, and returns them by the goroutines' ids.
func (t *target) followMigrants() map[int]migrant {
	migrants, searched := map[int]migrant{}, 0
	for i := range t.goroutines {
		g := &t.goroutines[i]
		if runs := g.State == "running" || g.State == "runnable"; !runs || g.System || searched == mostMigrants {
			continue
		}
		searched++
		if m, moves := t.follow(g); moves {
			migrants[g.ID], g.TID, g.Frames = m, 0, m.looks[0].frames
		}
	}
	return migrants
}

func (t *target) follow(g *goroutine.G) (m migrant, moves bool) {
	isOurs := func(l look) bool { return g.RanAs(l.frames) }
	var hosts []*thread
	for i := range t.threads {
		th, before := &t.threads[i], len(m.looks)
		for _, l := range th.looks {
			if isOurs(l) {
				m.looks = append(m.looks, l)
			}
		}
		switch seen := len(m.looks) - before; {
		case seen == 0:
		case seen == len(th.looks) && seen > 1: // it stayed there
			g.TID = th.inner
			return m, false
		default:
			hosts = append(hosts, th)
			m.activity.Load += th.Activity.Load * float64(seen) / float64(len(th.looks))
		}
	}
	// One that is seen once may only have woken for a moment.
	if len(m.looks) < 2 {
		return m, false
	}
	for _, th := range hosts {
		if rest := slices.DeleteFunc(slices.Clone(th.looks), isOurs); len(rest) > 0 {
			th.looks = rest
		}
	}
	// The threads that ran it earlier may not be those on which it was seen.
	total := 0.0
	for _, th := range t.threads {
		total, m.activity.Window = total+th.Activity.Load, max(m.activity.Window, th.Activity.Window)
	}
	byShare := min(total, 1) * float64(len(m.looks)) / burstLooks
	m.activity.Load = min(max(m.activity.Load, byShare), 1)
	return m, true
}
