package cpython

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

// A deeper stack than these two together loses its middle.
const (
	keptInner = 896
	keptOuter = 128
)

// A call is a Python frame, ready for the report.
type call struct {
	frame
	shown  report.Frame
	locals []report.Local
}

// add gives the thread the frames of one of its states. It has one for each
// interpreter that it has entered.
func (t *Thread) add(r *reader, s stack) {
	t.Err = cmp.Or(t.Err, s.err)
	var calls []call
	for i := 0; i < len(s.frames); i++ {
		f := s.frames[i]
		function := r.function(f.code)
		c := call{frame: f, shown: report.Frame{
			Module: t.module, Language: "python", Function: function.name, File: function.file, Line: r.line(f.site),
		}}
		if i == keptInner-1 {
			c.shown.Omitted = max(len(s.frames)-keptInner-keptOuter, 0)
			i += c.shown.Omitted
		}
		calls = append(calls, c)
	}
	// The stack grows down, so the lower anchor is the later call.
	if len(calls) > 0 && len(t.calls) > 0 && calls[0].anchor < t.calls[0].anchor {
		calls, t.calls = t.calls, calls
	}
	t.calls = append(t.calls, calls...)
}

// Merge returns the native frames with each Python frame put before the
// evaluation loop that runs it, or at the end if the native stack does not
// reach that far. native is the symbolized form of unwound, and is not changed.
func (t *Thread) Merge(native []report.Frame, unwound []unwind.Frame) []report.Frame {
	if t == nil || len(t.calls) == 0 {
		return native
	}
	merged := make([]report.Frame, 0, len(native)+len(t.calls))
	calls := t.calls
	for i := 0; len(native) > 0; i++ {
		// One machine frame, with the calls that were inlined into it.
		n := slices.IndexFunc(native, func(f report.Frame) bool { return !f.Inlined }) + 1
		if n == 0 {
			n = len(native)
		}
		host := native[n-1]
		var end uint64 // of the frame's part of the stack
		if i+1 < len(unwound) && unwound[i].PC == uint64(host.PC) {
			end = unwound[i+1].SP
			if unwound[i].Omitted > 0 { // the next SP is that of a frame far away
				end = unwound[i].SP
			}
		}
		for range t.runBy(host, end, calls) {
			merged, calls = append(merged, calls[0].shown), calls[1:]
		}
		merged, native = append(merged, native[:n]...), native[n:]
	}
	for _, c := range calls {
		merged = append(merged, c.shown)
	}
	return merged
}

// runBy counts the first calls that belong in front of a native frame. Addresses
// decide where they are known: in a stripped build, much of the loop has no name.
func (t *Thread) runBy(host report.Frame, end uint64, calls []call) int {
	if len(calls) == 0 || host.Module != t.module {
		return 0
	}
	if end == 0 || calls[0].anchor == 0 {
		if !strings.HasPrefix(host.Function, "_PyEval_EvalFrameDefault") {
			return 0
		}
		if calls[0].anchor == 0 { // as in 3.9, where each call has a loop of its own
			return 1
		}
		end = calls[0].anchor + 1
	}
	if n := slices.IndexFunc(calls, func(c call) bool { return c.anchor >= end }); n >= 0 {
		return n
	}
	return len(calls)
}
