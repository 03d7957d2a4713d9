package waits

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

// readsOwnDescriptor reports whether t is in a read of an eventfd, or of a pipe that only its own process can write.
func (f *finder) readsOwnDescriptor(t *suspect) bool {
	_, inCall := f.blockedOn[t.TID]
	ownPipe := t.Wait.Kind == report.WaitPipeRead && slices.Equal(t.Wait.Processes, []int{f.PID})
	isOwn := ownPipe || t.Wait.Kind == report.WaitPoll
	return inCall && isOwn
}

// feeders returns the threads that will write to the descriptor that reader reads. They are known by
// their code, which takes the descriptor from a global variable just before the call.
func (f *finder) feeders(reader *suspect) (releasers []report.Releaser) {
	const callSequence = 48 // bytes of code
	fd := f.blockedOn[reader.TID]
	ends := []int{fd}
	if reader.Wait.Kind == report.WaitPipeRead {
		ends = nil
		for _, d := range f.inside().byTarget[call{Scene: f.Scene, Process: f.Process}.link(fd)] {
			if d.pid == f.PID && d.fd != fd {
				ends = append(ends, d.fd)
			}
		}
	}
	for _, t := range f.suspects {
		var loadedAt uint64
		s := search{code: f.code, skips: func(op unwind.Op) bool { return t.turn[op.PC] }}
		s.goal = func(op unwind.Op, callee string) bool {
			if op.Data != 0 && !op.Stores {
				if value, err := f.Memory.Uint32(op.Data); err == nil && slices.Contains(ends, int(value)) {
					loadedAt = op.PC
				}
			}
			return op.PC-loadedAt < callSequence && callTo("write")(op, callee)
		}
		if t != reader && s.reaches(f.read(t).positions) {
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidenceWakes})
		}
	}
	return releasers
}
