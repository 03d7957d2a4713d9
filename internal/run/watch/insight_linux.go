package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/lang/harness"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// looksPerLimit is how often the processes are looked into in the length of a limit, which so fires up to a tenth late.
	looksPerLimit = 10
	// lookTime bounds one look.
	lookTime = 2 * time.Second
)

// insight is what the processes have shown of themselves that their output has not.
type insight struct {
	tree *procpoll.Sample
	// cost is how long the last look took.
	cost time.Duration

	// buffers holds each process's unflushed text at buffersAt, and printed is when that was last found to have grown.
	buffers            map[int]string
	buffersAt, printed time.Time

	// tests are those that ran at testsAt, the oldest first, and ended those that ran at an earlier look.
	tests   []seenTest
	testsAt time.Time
	ended   []report.TestResult
	// ranTests has an entry for each harness that was seen, which is true once it has run a test itself.
	ranTests map[int]bool
	noticed  bool

	// stale is when the announced test began, if its end was found in a filter's buffer, and checked when one was last looked for.
	stale, checked time.Time
}

type seenTest struct {
	harness.Test
	pid   int
	since time.Time
}

// lookInside reads from the processes what the limits need and the output does not tell. It returns when to call it again.
func (r *run) lookInside(now time.Time) time.Time {
	next := now.Add(time.Hour)
	if r.cfg.Idle > 0 {
		if !now.Before(r.buffersDue()) {
			r.lookAtBuffers()
		}
		next = r.buffersDue()
	}
	if r.cfg.TestTimeout > 0 {
		if name, since := r.announcedTest(); name != "" && !now.Before(r.staleDue(since)) {
			r.checkAnnounced(name, since)
		}
		if !now.Before(r.testsDue()) {
			r.lookAtTests()
		}
		next = earliest(next, r.testsDue())
		if name, since := r.announcedTest(); name != "" {
			next = earliest(next, r.staleDue(since))
		}
	}
	return next
}

// pause keeps looks that are dear from taking much of a processor.
func (in *insight) pause(limit time.Duration) time.Duration {
	const longest, share = 5 * time.Second, 20
	return max(shortWindow, min(limit/looksPerLimit, longest), min(share*in.cost, limit/4))
}

// buffersDue is never while the output flows, and at the latest when --idle is about to fire.
func (r *run) buffersDue() time.Time {
	since, looked := r.silentSince(), r.insight.buffersAt
	due := latest(since, looked).Add(r.insight.pause(r.cfg.Idle))
	if deadline := since.Add(r.cfg.Idle); looked.Before(deadline) {
		return earliest(due, deadline)
	}
	return due
}

// testsDue comes early in a run that has shown no harness yet, and when the limit is about to fire.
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

// lookAt lists the tree anew, and returns what read makes of it.
func lookAt[T any](r *run, read func(*procpoll.Sample) T) (found T) {
	type result struct {
		tree  *procpoll.Sample
		found T
	}
	began, tree, previous := time.Now(), r.tree, r.insight.tree
	got, ok := stall.Within(lookTime, func() result {
		sample := tree.List(previous)
		return result{sample, read(sample)}
	})
	if r.insight.cost = time.Since(began); ok {
		r.insight.tree = got.tree
	}
	return got.found
}

func (r *run) lookAtBuffers() {
	in, outputs, modules := &r.insight, r.outputs, r.modules
	in.buffersAt = time.Now()
	buffers := lookAt(r, func(tree *procpoll.Sample) map[int]string { return outputs.of(tree).Unflushed(modules) })
	if buffers == nil {
		return
	}
	for pid, text := range buffers {
		added := capture.Added(in.buffers[pid], text)
		counts := r.cfg.Progress == nil || output.HasLine(added, r.cfg.Progress)
		if added != "" && counts {
			in.printed = in.buffersAt
		}
	}
	in.buffers = buffers
}

// announcedTest returns the test that runs by the output's account, unless that is known to be out of date.
func (r *run) announcedTest() (name string, since time.Time) {
	if name, since = r.scanner.Test(); since.Equal(r.insight.stale) {
		return "", time.Time{}
	}
	return name, since
}

// staleDue comes at the limit of an announced test, once.
func (r *run) staleDue(since time.Time) time.Time {
	if deadline := since.Add(r.cfg.TestTimeout); r.insight.checked.Before(deadline) {
		return deadline
	}
	return time.Now().Add(time.Hour)
}

// checkAnnounced spares a test whose end has been printed, and waits in the buffer of a filter such as grep.
func (r *run) checkAnnounced(name string, since time.Time) {
	outputs, modules := r.outputs, r.modules
	r.insight.checked = time.Now()
	for _, text := range lookAt(r, func(tree *procpoll.Sample) map[int]string { return outputs.of(tree).Unflushed(modules) }) {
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
		if ran, known := in.ranTests[h.PPID]; h.Forked && known == ran {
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
