package output

import (
	"slices"
	"time"
)

// A harness is a program that announces tests.
type harness int

const (
	noHarness harness = iota
	googleTest
	catch2
	goTest
	pytest
	ctest
)

// maxRunning bounds the tests that are believed to run at once.
const maxRunning = 1024

// tests follows the tests that the output announces. A test that is wrongly
// believed to run would be ended at its limit, so doubt ends a test here.
type tests struct {
	// owner is the harness that is followed. Those that its tests run are not.
	owner   harness
	running []test
	// xdist says that pytest runs several tests at once.
	xdist bool

	// announced says that any test has started.
	announced bool
	results   results

	changed bool
	longest announced
}

type announced struct {
	name  string
	since time.Time
}

type test struct {
	announced
	// id is how the line that ends the test refers to it.
	id string
	// ranks counts the processes that run it under one launcher.
	ranks int
	// parallel marks a Go test that runs beside its siblings.
	parallel bool
	// failed says that a failure was told before the end.
	failed bool
}

// claim makes h the owner, unless its output comes from inside another harness.
func (t *tests) claim(h harness) bool {
	if t.owner == h {
		return true
	}
	// pytest and CTest also replay the output of a failed test after its end.
	inGoTest := t.owner == goTest && len(t.running) > 0
	if t.owner == pytest || t.owner == ctest || inGoTest {
		return false
	}
	t.release()
	t.owner = h
	return true
}

func (t *tests) release() {
	t.endAll(func(test) bool { return true })
	t.owner, t.xdist = noHarness, false
}

func (t *tests) find(id string) *test {
	if i := slices.IndexFunc(t.running, func(other test) bool { return other.id == id }); i >= 0 {
		return &t.running[i]
	}
	return nil
}

// start returns the test's entry. A test that is running keeps its time.
func (t *tests) start(id, name string, now time.Time) *test {
	if running := t.find(id); running != nil {
		return running
	}
	t.announced = true
	if len(t.running) == maxRunning {
		t.running = slices.Delete(t.running, 0, 1)
	}
	t.running, t.changed = append(t.running, test{announced: announced{shorten(name, maxName), now}, id: id}), true
	return &t.running[len(t.running)-1]
}

// startAlone starts a test of a harness that runs one at a time.
func (t *tests) startAlone(name string, now time.Time) *test {
	t.endAll(func(other test) bool { return other.id != name })
	return t.start(name, name, now)
}

func (t *tests) end(id string) { t.endAll(func(other test) bool { return other.id == id }) }

func (t *tests) endAll(ended func(test) bool) {
	t.running, t.changed = slices.DeleteFunc(t.running, ended), true
}

// update finds the test that has run longest, and reports whether it is another than before.
func (t *tests) update() bool {
	if !t.changed {
		return false
	}
	before := t.longest
	t.changed, t.longest = false, announced{}
	for _, candidate := range t.running {
		if t.longest.name != "" && !candidate.since.Before(t.longest.since) {
			continue
		}
		// A Go test's time goes to its subtests while they run.
		if t.owner != goTest || !slices.ContainsFunc(t.running, func(other test) bool { return isSubtest(other.id, candidate.id) }) {
			t.longest = candidate.announced
		}
	}
	return t.longest != before
}
