package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// futureException is the offset of that field of a built-in future, from the end of the object header.
	futureException = 32
	// maxFailureDepth and maxFailureObjects bound the search for failed work from a waiter's variables.
	maxFailureDepth   = 3
	maxFailureObjects = 512
	// maxFailureSearches bounds those of one process.
	maxFailureSearches = 64
)

// noteFailedWork says that a waiter has a task or future at hand that has raised an exception.
// Nothing prints such an exception until somebody asks for the result, and the work may have been to end this wait.
func (s *survey) noteFailedWork(st *strand, wait *report.Wait) {
	certain := slices.ContainsFunc(wait.Releasers, func(r report.Releaser) bool { return r.Evidence != report.EvidenceWakes })
	if certain || len(wait.Processes) > 0 || s.failureSearches == maxFailureSearches || s.isIdle(st) {
		return
	}
	s.failureSearches++
	var level []uint64
	for _, sc := range st.ownScopes() {
		if !plumbingModules[sc.module] {
			level = append(level, sc.values...)
			for _, u := range sc.uses {
				level = append(level, s.root(sc, u))
			}
		}
	}
	seen := map[uint64]bool{}
	for range maxFailureDepth {
		var next []uint64
		for _, object := range level {
			if seen[object] || len(seen) == maxFailureObjects || s.classOf(object).is("module") {
				continue
			}
			seen[object] = true
			if failure := s.failureOf(object); failure != "" {
				if wait.Detail != "" {
					wait.Detail += "; "
				}
				wait.Detail += failure
				return
			}
			next = append(next, s.contents(object, maxFailureObjects-len(next))...)
		}
		level = next
	}
}

// failureOf describes a task or future that has ended with an exception. It is "" for any other object.
func (s *survey) failureOf(object uint64) string {
	var exception uint64
	switch c := s.classOf(object); {
	case c.is(builtinFuture):
		exception = s.word(object + s.header + futureException)
	case c.is("asyncio.futures.Future", "concurrent.futures._base.Future"):
		exception = s.attribute(object, "_exception")
	}
	if !s.isInstance(exception, "BaseException") {
		return ""
	}
	what := "a future that it keeps"
	if s.isInstance(object, taskClasses...) {
		what = "the task " + s.taskName(object)
	}
	// Its message is the program's data, which only --locals shows.
	return what + " has failed with " + s.classOf(exception).shortName()
}
