package waits

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
)

var (
	// A loop with no calls but these only repeats a sleep that a signal has cut short.
	retryCalls = []string{"sleep", "errno"}
	// A loop with one of these takes work, and a sleep in it is part of a task.
	intakeCalls = []string{"cond_wait", "condition_variable4wait", "sem_wait", "barrier_wait", "accept", "recv", "epoll_wait", "4park"}
)

// timerLoop returns the addresses of what a thread in a timed wait runs at every turn,
// as a heartbeat or a collector of metrics does. It is nil if the wait is in no such loop.
func (f *finder) timerLoop(t *suspect) map[uint64]bool {
	if t.Wait == nil || !t.Wait.Timed {
		return nil
	}
	if t.positions == nil {
		t.positions = f.positions(t.Frames)
	}
	for _, p := range t.positions {
		if p.followsCallback() {
			return nil
		}
		cycle, ends := p.cycle()
		doesWork := slices.ContainsFunc(cycle, func(op unwind.Op) bool { return op.Calls && !callTo(retryCalls...)(op, f.callee(op)) })
		if endless := cycle != nil && !ends; !doesWork && !endless {
			continue
		}
		turn := map[uint64]bool{}
		for _, op := range cycle {
			turn[op.PC] = true
		}
		intake := search{code: f.code, goal: callTo(intakeCalls...)}
		intake.skips = func(op unwind.Op) bool { return !turn[op.PC] || op.Next == p.ops[p.at].PC }
		if intake.reaches([]position{p}) {
			return nil
		}
		return turn
	}
	return nil
}

// followsCallback reports whether the position is just after a call through a pointer, as a pool makes to run a task.
func (p position) followsCallback() bool {
	if p.at == 0 {
		return false
	}
	op := p.ops[p.at-1]
	return op.Calls && op.Target == 0 && op.Import == ""
}

// cycle returns the instructions on the paths from the position back to itself, and whether any path leaves them.
func (p position) cycle() (body []unwind.Op, ends bool) {
	if p.at >= len(p.ops) {
		return nil, true
	}
	before := map[int][]int{}
	reached := spread([]int{p.at}, func(i int) (next []int) {
		if p.ops[i].Continues && i+1 < len(p.ops) {
			next = append(next, i+1)
		}
		if target, inside := find(p.ops, p.ops[i].Target); p.ops[i].Jumps && inside {
			next = append(next, target.at)
		}
		for _, j := range next {
			before[j] = append(before[j], i)
		}
		return next
	})
	inCycle := spread(before[p.at], func(i int) []int { return before[i] })
	for i, op := range p.ops {
		if inCycle[i] {
			body = append(body, op)
		}
	}
	return body, len(reached) > len(inCycle)
}

// spread returns the starts, and all that next leads to from them.
func spread(starts []int, next func(int) []int) map[int]bool {
	seen, pending := map[int]bool{}, slices.Clone(starts)
	for len(pending) > 0 {
		i := pending[len(pending)-1]
		if pending = pending[:len(pending)-1]; !seen[i] {
			seen[i] = true
			pending = append(pending, next(i)...)
		}
	}
	return seen
}
