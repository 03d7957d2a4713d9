package capture

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/mpi"
	"github.com/hangwatch/hangwatch/report"
)

// leftMPICall reports whether a thread was seen to end a call of the wanted kind, and to make another.
func (t *target) leftMPICall(th *thread, views [][]report.Frame, wanted func(call string) bool) bool {
	return t.calledAgain(th, views, func(frames []report.Frame, callers []unwind.Caller) (int, bool) {
		return mpiCaller(frames, callers, wanted)
	})
}

// mpiCaller returns the index of the caller of the wanted call that a stack is in, if it is in one.
func mpiCaller(frames []report.Frame, callers []unwind.Caller, wanted func(call string) bool) (index int, ok bool) {
	if callers == nil {
		return 0, false
	}
	// The outermost call counts, since MPI makes some of its own.
	for i := len(frames) - 1; i > 0; i-- {
		call := cmp.Or(mpi.Call(frames[i].Calls), mpi.Call(frames[i-1].Function))
		if call == "" {
			continue
		}
		first := slices.IndexFunc(callers, func(c unwind.Caller) bool { return c.PC == uint64(frames[i].PC) })
		return first, first >= 0 && wanted(call)
	}
	return 0, false
}
