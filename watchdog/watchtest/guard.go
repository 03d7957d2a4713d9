package watchtest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	_ "github.com/hangwatch/hangwatch/cshim" // lends SIGALRM, for the stacks of threads that run C code
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// exitTimeout is the status with which "go test -timeout" ends a binary.
const exitTimeout = 2

// Deadlines of the steps after a limit. Each is left behind if it takes longer.
const (
	inspectTime = 20 * time.Second
	stepTime    = 5 * time.Second
)

// Guard fails the test if it has not finished, cleanups and subtests included,
// within limit. Call it from the test's own goroutine. Time spent waiting for a
// turn in t.Parallel does not count, and a limit of 0 is none.
//
// The failure shows the goroutines, the C stacks of the threads, and the child
// processes. A goroutine cannot be stopped, so Guard then ends the children and
// the test binary, with the status of "go test -timeout".
//
// On systems other than Linux it shows only the goroutines, and ends no child.
func Guard(t testing.TB, limit time.Duration) {
	t.Helper()
	if limit < 0 {
		t.Fatalf("watchtest.Guard: the limit %v is negative", limit)
	}
	if limit == 0 {
		return
	}
	now := time.Now()
	g := &guard{test: t.Name(), goroutine: currentGoroutine(), limit: limit, start: now}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timer = time.AfterFunc(g.tick(), g.check)
	t.Cleanup(g.cancel)
}

type guard struct {
	test      string
	goroutine int
	limit     time.Duration
	finished  atomic.Bool

	// mu stays locked once the limit has fired.
	mu    sync.Mutex
	timer *time.Timer
	start time.Time
}

// tick is how closely the end of a pause in t.Parallel is known.
func (g *guard) tick() time.Duration { return min(g.limit/10, 5*time.Second) }

// cancel never returns after the limit has fired, lest the binary exit before its report.
func (g *guard) cancel() {
	g.finished.Store(true)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.timer.Stop()
}

// check runs a tick after the start, at each tick of a pause, and at the limit.
func (g *guard) check() {
	paused := awaitsTurn(g.goroutine, g.tick()/2)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch left := g.limit - time.Since(g.start); {
	case g.finished.Load():
	case paused:
		g.start = time.Now().Add(g.tick())
		g.timer.Reset(g.tick())
	case left > 0:
		g.timer.Reset(left)
	default:
		g.expire()
	}
}

// expiring admits one guard: the first limit to fire ends the binary.
var expiring sync.Mutex

func (g *guard) expire() {
	expiring.Lock()
	elapsed := time.Since(g.start)
	text := within(inspectTime, g.describe)
	if text == "" {
		text = g.plainly("the stacks could not be taken in time")
	}
	within(stepTime, func() string { printFailure(g.test, elapsed, text); return "" })
	within(stepTime, func() string { endChildren(); return "" })
	os.Exit(exitTimeout)
}

func (g *guard) describe() string {
	rep, err := g.inspect()
	if err != nil {
		return g.plainly(err.Error())
	}
	threads := rep.Processes[0].Threads
	own := slices.IndexFunc(threads, func(t report.Thread) bool { return t.RunsTest })
	switch {
	case own < 0:
		return rep.Text() + "\n" + within(stepTime, goroutines)
	case slices.ContainsFunc(threads[own].Frames, func(f report.Frame) bool { return strings.HasSuffix(f.Function, "watchtest.(*guard).cancel") }):
		return fmt.Sprintf("hangwatch: slow in %s, which finished just after its %v limit\n", g.test, g.limit)
	}
	return rep.Text()
}

// inspect tries again if the thread that matters did not answer, as one that is starved of a processor may not.
func (g *guard) inspect() (rep *report.Report, err error) {
	const attempts = 3
	opts := watch.InspectOptions{
		Sample: watch.DefaultSample, Final: true, Test: g.test, Goroutine: g.goroutine,
		Limit: &report.Limit{Flag: "watchtest.Guard", Seconds: report.SecondsOf(g.limit)}, ExitCode: exitTimeout,
	}
	silent := func(t report.Thread) bool {
		inC := slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Function == "runtime.cgocall" })
		needsShim := inC || len(t.Frames) == 0
		return t.Blamed && t.State == "R" && needsShim && t.CapturedBy != "shim"
	}
	for range attempts {
		if rep, err = watch.InspectSelf(context.Background(), opts); err != nil || !slices.ContainsFunc(rep.Processes[0].Threads, silent) {
			break
		}
	}
	return rep, err
}

// plainly is the report when there is only Go's own traceback.
func (g *guard) plainly(why string) string {
	return fmt.Sprintf("hangwatch: unknown in %s (goroutine %d), ended at the %v limit\nnot read: C stacks: %s\n\n%s",
		g.test, g.goroutine, g.limit, why, within(stepTime, goroutines))
}

// printFailure writes what package testing would, had the test returned.
func printFailure(test string, elapsed time.Duration, text string) {
	frame := ""
	if v := flag.Lookup("test.v"); v != nil && v.Value.String() == "test2json" {
		frame = "\x16" // marks the lines that are not a test's own output
	}
	var out strings.Builder
	fmt.Fprintf(&out, "\n%s--- FAIL: %s (%.2fs)\n", frame, test, elapsed.Seconds())
	for line := range strings.Lines(text) {
		out.WriteString("    " + line)
	}
	out.WriteString(frame + "FAIL\n")
	_, _ = stdout().WriteString(out.String())
}

// stdout is the process's own, whatever the test has put in os.Stdout.
var stdout = sync.OnceValue(func() *os.File { return os.NewFile(uintptr(syscall.Stdout), "stdout") })

// within returns what step does, or "" if that takes longer than limit.
func within(limit time.Duration, step func() string) string {
	text, _ := stall.Within(limit, step)
	return text
}
