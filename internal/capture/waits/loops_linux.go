package waits

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

// pollingLoop reads what the loop checks in which t sleeps or spins: a child's status, or global variables that another thread has yet to write.
func (f *finder) pollingLoop(t *suspect) {
	const longestLoop = 48 // instructions; a longer one does work of its own
	children := f.children[f.PID]
	if len(f.suspects) == 1 && len(children) == 0 {
		return
	}
	var loop []unwind.Op
	positions := f.positions(t.Frames)
	if t.Wait == nil && len(positions) > 0 && positions[0].follows("pthread_spin_lock") {
		t.Wait = &report.Wait{Kind: report.WaitFlag, Object: "a spin lock", Releasers: f.spinLockHolders(t)}
		return
	}
	for _, p := range positions[:min(len(positions), 2)] {
		// The innermost loop may only repeat a sleep that a signal has cut short.
		if body := p.loop(); loop == nil && len(body) <= longestLoop && slices.ContainsFunc(body, f.checksSomething) {
			loop = body
		}
	}
	if t.Wait != nil && len(children) > 0 && slices.ContainsFunc(loop, f.reapsChild) {
		t.Wait.Kind, t.Wait.Processes = report.WaitChild, children[:min(len(children), maxHolders)]
		return
	}
	for _, op := range loop {
		if m, _ := f.Space.Find(op.Data); len(m.Perms) < 2 || m.Perms[1] != 'w' {
			continue
		}
		if writers := f.writers(t, op.Data); writers != nil {
			if t.Wait == nil {
				t.Wait = &report.Wait{}
			}
			t.Wait.Kind, t.Wait.Releasers = report.WaitFlag, writers
			f.name(t.Wait, op.Data, "variable", true)
			return
		}
	}
}

// spinLockHolders returns the threads that come to a spin lock's release before they take one.
func (f *finder) spinLockHolders(waiter *suspect) (releasers []report.Releaser) {
	s := search{code: f.code, goal: callTo("pthread_spin_unlock"), barrier: callTo("pthread_spin_lock")}
	for _, t := range f.suspects {
		if positions := f.read(t).positions; t != waiter && len(positions) > 0 && !positions[0].follows("pthread_spin_lock") && s.reaches(positions) {
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidenceWakes})
		}
	}
	return releasers
}

func (f *finder) checksSomething(op unwind.Op) bool { return op.Data != 0 || f.reapsChild(op) }

func (f *finder) reapsChild(op unwind.Op) bool {
	return op.Calls && slices.Contains([]string{"waitpid", "wait4", "waitid", "wait3"}, op.Import)
}

// writers returns the threads that will write a variable once they get past where they are. One that writes it at each turn of its loop is no such thread.
func (f *finder) writers(reader *suspect, variable uint64) (releasers []report.Releaser) {
	writes := func(op unwind.Op, _ string) bool { return op.Stores && op.Data == variable }
	uses := func(p position) bool {
		return slices.ContainsFunc(p.loop(), func(op unwind.Op) bool { return op.Data == variable })
	}
	for _, t := range f.suspects {
		if t == reader {
			continue
		}
		if t.positions == nil {
			t.positions = f.positions(t.Frames)
		}
		if !slices.ContainsFunc(t.positions, uses) && (search{code: f.code, goal: writes}).reaches(t.positions) {
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidenceWakes})
		}
	}
	return releasers
}
