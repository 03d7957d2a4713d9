package watch

import (
	"reflect"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// focus marks a test's goroutine in this very process, and leaves out the
// threads that run only the inspection or Go's scheduler, which the inspection keeps busy.
func focus(rep *report.Report, goroutine int) {
	p := &rep.Processes[0]
	i := slices.IndexFunc(p.Threads, func(t report.Thread) bool { return t.Goroutine == goroutine })
	if i < 0 {
		return
	}
	p.Threads[i].RunsTest = true
	module := strings.TrimSuffix(reflect.TypeFor[Config]().PkgPath(), "internal/run/watch")
	p.Threads = slices.DeleteFunc(p.Threads, func(t report.Thread) bool {
		has := func(is func(report.Frame) bool) bool { return slices.ContainsFunc(t.Frames, is) }
		if t.RunsTest || has(func(f report.Frame) bool { return f.User }) {
			return false
		}
		if a := t.Activity; len(t.Frames) == 0 { // one that slipped away between two looks is neither stuck nor spinning
			spins := a.Load >= 0.9 && a.Window >= report.SecondsOf(DefaultSample/2)
			return t.TID != 0 && a.Still == 0 && !spins
		}
		inC := has(func(f report.Frame) bool { return f.Function == "runtime.cgocall" })
		awaitsChild := t.Wait != nil && len(t.Wait.Processes) > 0 && !slices.Contains(t.Wait.Processes, p.PID)
		schedules := t.TID != 0 && !inC && !awaitsChild && has(func(f report.Frame) bool { return f.Language == "go" })
		return schedules || has(func(f report.Frame) bool { return strings.HasPrefix(f.Function, module) })
	})
	if !slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		return slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.StackError != "" })
	}) {
		rep.Gaps = slices.DeleteFunc(rep.Gaps, func(g report.Gap) bool { return g.Source == "stacks" })
	}
}
