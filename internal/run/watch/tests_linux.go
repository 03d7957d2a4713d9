package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/lang/harness"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

type seenTest struct {
	harness.Test
	pid   int
	since time.Time
}

// testsDue returns when to read the running tests next. That is sooner while no harness has been seen, and at the latest at the limit.
func (r *run) testsDue() time.Time {
	in := &r.insight
	looked, pause := latest(r.start, in.testsAt), in.pause(r.cfg.TestTimeout)
	if len(in.ranTests) == 0 {
		pause = min(pause, max(shortWindow, looked.Sub(r.start)))
	}
	if len(in.tests) > 0 {
		if deadline := in.tests[0].since.Add(r.cfg.TestTimeout); looked.Before(deadline) {
			return earliest(looked.Add(pause), deadline)
		}
	}
	return looked.Add(pause)
}

// announcedTest returns the test that runs by the output's account, unless that is known to be out of date.
func (r *run) announcedTest() (name string, since time.Time) {
	if name, since = r.scanner.Test(); since.Equal(r.insight.stale) {
		return "", time.Time{}
	}
	return name, since
}

// staleDue returns when to check that an announced test still runs: once, at its limit.
func (r *run) staleDue(since time.Time) time.Time {
	if deadline := since.Add(r.cfg.TestTimeout); r.insight.checked.Before(deadline) {
		return deadline
	}
	return time.Now().Add(time.Hour)
}

// checkAnnounced spares a test whose end has been printed, and waits in the buffer of a filter such as grep.
func (r *run) checkAnnounced(name string, since time.Time) {
	r.insight.checked = time.Now()
	for _, text := range r.readBuffers() {
		if output.GoesPast(text, name) {
			r.insight.stale = since
		}
	}
}

func (r *run) lookAtTests() {
	in, modules := &r.insight, r.modules
	before := in.tests
	in.tests, in.testsAt = nil, time.Now()
	if name, _ := r.announcedTest(); name != "" {
		return
	}
	harnesses := lookAt(r, func(tree *procpoll.Sample) []capture.Harness { return capture.Harnesses(modules, tree) })
	now := time.Now() // a test that was seen had begun by then
	for _, h := range harnesses {
		// pytest-forked runs each test in a fork. Any other fork only remembers the test that made it.
		parentRanTests, parentIsHarness := in.ranTests[h.PPID]
		runsForParent := parentIsHarness && !parentRanTests
		if h.Forked && !runsForParent {
			continue
		}
		in.noteHarness(h)
		for _, test := range h.Tests {
			in.tests = append(in.tests, seenTest{test, h.PID, now})
		}
	}
	in.carryOver(before)
}

func (in *insight) noteHarness(h capture.Harness) {
	const most = 1 << 16
	if in.ranTests == nil || len(in.ranTests) > most {
		in.ranTests = map[int]bool{}
	}
	in.ranTests[h.PID] = in.ranTests[h.PID] || len(h.Tests) > 0
}

// carryOver gives the tests that still run their earlier start, and lists the others as ended.
func (in *insight) carryOver(before []seenTest) {
	const maxEnded = 10_000
	type identity struct {
		pid int
		harness.Test
	}
	running := map[identity]*seenTest{}
	for i, t := range in.tests {
		running[identity{t.pid, t.Test}] = &in.tests[i]
	}
	for _, old := range before {
		if t := running[identity{old.pid, old.Test}]; t != nil {
			t.since = old.since
		} else if len(in.ended) < maxEnded {
			in.ended = append(in.ended, report.TestResult{Name: old.Name, Outcome: report.TestUnknown, Elapsed: report.SecondsOf(in.testsAt.Sub(old.since))})
		}
	}
	slices.SortStableFunc(in.tests, func(a, b seenTest) int { return a.since.Compare(b.since) })
}

// longestTest returns the running test that has run longest, by the output or else by the last look.
func (r *run) longestTest() (test seenTest, running bool) {
	if name, since := r.announcedTest(); name != "" {
		return seenTest{Test: harness.Test{Name: name}, since: since}, true
	}
	if len(r.insight.tests) == 0 {
		return seenTest{}, false
	}
	return r.insight.tests[0], true
}

// addTests names the running test, and lists those that have ended.
func (r *run) addTests(rep *report.Report) {
	rep.Tests = r.scanner.Results()
	if rep.ExitCode == 0 {
		return
	}
	ended := hasEnded(rep)
	// Under another limit the last look may be old, or there may have been none.
	if atLimit := rep.Limit != nil && rep.Limit.Flag == "--test-timeout"; !atLimit && !ended && rep.Outcome != report.OutcomeInterrupted {
		if name, since := r.announcedTest(); name != "" {
			r.checkAnnounced(name, since)
		}
		r.lookAtTests()
	}
	rep.Test, _ = r.announcedTest()
	if ended || rep.Test != "" || len(r.insight.tests) == 0 {
		return
	}
	if len(r.insight.tests) == 1 || r.cfg.TestTimeout > 0 { // of several that were just found, the stacks must pick
		rep.Test = r.insight.tests[0].Name
	}
	listed := map[string]bool{}
	for _, result := range rep.Tests {
		listed[result.Name] = true
	}
	for _, result := range r.insight.ended {
		if !listed[result.Name] {
			listed[result.Name], rep.Tests = true, append(rep.Tests, result)
		}
	}
	if n := output.CountPytestFailures(rep.OutputTail); n > 0 && strings.Contains(rep.Test, "::") {
		name := fmt.Sprintf("%d earlier in this pytest run, which names them under -v", n)
		rep.Tests = append(rep.Tests, report.TestResult{Name: name, Outcome: report.TestFailed})
	}
}

// limitNotice returns, once, a line that says that --test-timeout has had no test to apply to.
func (r *run) limitNotice(ended bool) string {
	in := &r.insight
	if r.cfg.TestTimeout == 0 || in.noticed || in.testsAt.IsZero() || len(in.ranTests) > 0 || r.scanner.SawTests() {
		return ""
	}
	isEarly := in.testsAt.Sub(r.start) < r.cfg.TestTimeout || buildsGoTests(in.tree)
	if !ended && isEarly {
		return ""
	}
	in.noticed = true
	advice := ""
	if r.cfg.Timeout == 0 && r.cfg.Idle == 0 {
		advice = "; add --timeout or --idle"
	}
	return "[hangwatch] no test has been recognized, so --test-timeout has limited nothing" + advice + "\n"
}

// buildsGoTests reports whether the go command runs, and nothing under it but its own tools.
func buildsGoTests(tree *procpoll.Sample) bool {
	if tree == nil {
		return false
	}
	tools := []string{"compile", "link", "vet", "asm", "cgo", "cover", "git", "gcc", "clang", "cc", "go"}
	return slices.ContainsFunc(tree.Processes, func(p procpoll.Process) bool {
		runsOther := func(child procpoll.Process) bool { return child.PPID == p.PID && !slices.Contains(tools, child.Name) }
		return p.Name == "go" && !slices.ContainsFunc(tree.Processes, runsOther)
	})
}
