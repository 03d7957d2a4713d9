package capture

import (
	"cmp"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/mpi"
	"github.com/hangwatch/hangwatch/report"
)

func mpiCode(maps []module.Mapping) (code []module.Mapping) {
	for _, m := range maps {
		if m.Executable() && mpi.IsLibrary(m.Path) {
			code = append(code, m)
		}
	}
	return code
}

// leftMPICall reports whether a thread was seen to end a call of the wanted kind, and to make another.
func (t *target) leftMPICall(th *thread, views [][]report.Frame, wanted func(call string) bool) bool {
	var known []unwind.Caller
	for i, view := range views {
		switch callers := mpiCallers(view, th.looks[i].callers, wanted); {
		case callers == nil:
		case known == nil:
			known = callers
		case movedOn(known, callers, t.runsAlone(th)):
			return true
		}
	}
	return false
}

// mpiCallers returns the callers outside the wanted call that a stack is in, or nil if it is in none.
func mpiCallers(frames []report.Frame, callers []unwind.Caller, wanted func(call string) bool) []unwind.Caller {
	if callers == nil {
		return nil
	}
	// The outermost call counts, since MPI makes some of its own.
	for i := len(frames) - 1; i > 0; i-- {
		call := cmp.Or(mpi.Call(frames[i].Calls), mpi.Call(frames[i-1].Function))
		if call == "" {
			continue
		}
		first := slices.IndexFunc(callers, func(c unwind.Caller) bool { return c.PC == uint64(frames[i].PC) })
		if first < 0 || !wanted(call) {
			return nil
		}
		return callers[first:]
	}
	return nil
}
