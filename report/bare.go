package report

import (
	"fmt"
	"strings"
)

// orBareStacks returns what draw returns. If that panics, the stacks are listed with no arrangement that could fail.
func (r *Report) orBareStacks(draw func() string) (text string) {
	defer func() {
		if cause := recover(); cause != nil {
			var out strings.Builder
			line := func(format string, args ...any) { out.WriteString(escapeText(fmt.Sprintf(format, args...)) + "\n") }
			line("hangwatch: %s; the report could not be drawn, so these are the bare stacks", r.Outcome)
			line("  this is a bug in hangwatch: %v", cause)
			r.bareStacks(line)
			text = out.String()
		}
	}()
	return draw()
}

func (r *Report) bareStacks(line func(format string, args ...any)) {
	if r.Verdict != nil {
		line("  %s: %s", r.Verdict.Kind, r.Verdict.Summary)
	}
	for _, p := range r.Processes {
		for _, t := range p.Threads {
			line("")
			line("%s (pid %d, tid %d)", t.Name, p.PID, t.TID)
			for _, f := range t.Frames {
				line("    %s  %s:%d  %s+%v", f.Function, f.File, f.Line, f.Module, f.Offset)
			}
		}
	}
	for _, run := range r.Runs {
		if run.Report != nil {
			run.Report.bareStacks(line)
		}
	}
}
