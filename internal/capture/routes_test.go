//go:build linux

package capture_test

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/internal/testprog/hangtest"
	"github.com/hangwatch/hangwatch/report"
	"github.com/hangwatch/hangwatch/watchdog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

const source = "testdata/awkward.c"

// take returns the report on a command; in a strict container if ptrace is not to be had.
func take(t *testing.T, strict bool, words ...string) *report.Report {
	argv := slices.Concat([]string{testprog.Hangwatch(t), "--json", "report.json"}, words)
	if strict {
		argv = slices.Insert(argv, 0, testprog.Strict(t))
	}
	r := hangtest.Cancel(t, 1, argv)
	t.Log("\n" + r.Text())
	return r
}

func ownFunctions(thread report.Thread) string {
	var names []string
	for _, f := range thread.Frames {
		if f.User {
			names = append(names, f.Function)
		}
	}
	return strings.Join(names, " ")
}

func gap(r *report.Report, source string) report.Gap {
	if i := slices.IndexFunc(r.Gaps, func(g report.Gap) bool { return g.Source == source }); i >= 0 {
		return r.Gaps[i]
	}
	return report.Gap{}
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	dynamic, static := testprog.Shared(t, source), testprog.Build(t, source, "-static", "-O0")
	for _, c := range []struct {
		name             string
		strict           bool
		words            []string
		spinner, sleeper string
	}{
		{"auto", false, []string{dynamic}, "ptrace", "proc"},
		{"auto without ptrace", true, []string{dynamic}, "shim", "proc"},
		{"only ptrace", false, []string{"--capture", "ptrace", dynamic}, "ptrace", "ptrace"},
		{"only shim", true, []string{"--capture", "shim", dynamic}, "shim", "shim"},
		{"only proc", true, []string{"--capture", "proc", dynamic}, "proc", "proc"},
		{"no shim", true, []string{"--no-shim", dynamic}, "proc", "proc"},
		{"cleared environment", true, []string{"env", "-i", dynamic}, "proc", "proc"},
		{"static with frame pointers", true, []string{static}, "proc", "proc"},
		{"masked signals", true, []string{dynamic, "masked"}, "proc", "proc"},
		{"own alarm", true, []string{dynamic, "own-alarm"}, "proc", "proc"},
		{"alarm given back", true, []string{dynamic, "alarm-restored"}, "shim", "proc"},
		{"not dumpable", true, []string{dynamic, "undumpable"}, "shim", "shim"},
		{"deleted program", true, []string{testprog.Build(t, source), "deleted"}, "shim", "proc"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := take(t, c.strict, c.words...)
			threads := r.Processes[0].Threads
			require.Len(t, threads, 2)
			assert.Equal(t, []string{c.spinner, c.sleeper}, []string{threads[0].CapturedBy, threads[1].CapturedBy})
			assert.Equal(t, "spin spin_beside_sleeper main", ownFunctions(threads[0]))
			assert.Equal(t, "rest", ownFunctions(threads[1]))
			assert.NotZero(t, threads[0].Frames[0].Line)
			assert.Empty(t, gap(r, "stacks"))
			assert.NotEmpty(t, r.Processes[0].Maps[0].BuildID)
		})
	}
}

func TestStackCrossesASignalHandler(t *testing.T) {
	t.Parallel()
	thread := take(t, true, testprog.Shared(t, source), "handler").Processes[0].Threads[0]
	assert.Equal(t, "spin on_signal interrupted main", ownFunctions(thread))
	assert.True(t, slices.ContainsFunc(thread.Frames, func(f report.Frame) bool { return f.Signal }))
}

func TestSmashedStackIsPartial(t *testing.T) {
	t.Parallel()
	r := take(t, true, testprog.Shared(t, source), "smashed")
	assert.Equal(t, "spin smash", ownFunctions(r.Processes[0].Threads[0]))
	assert.NotEmpty(t, r.Processes[0].Threads[0].StackError)
	assert.NotEmpty(t, gap(r, "stacks").Remedy)
}

func TestRouteThatCannotWorkIsNamed(t *testing.T) {
	t.Parallel()
	program := testprog.Shared(t, source)
	for reason, words := range map[string][]string{
		"ptrace is refused": {"--capture", "ptrace", program},
		"masks SIGALRM":     {"--capture", "shim", program, "masked"},
		"has taken SIGALRM": {"--capture", "shim", program, "own-alarm"},
		"may not be read":   {"--no-shim", program, "undumpable"},
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			r := take(t, true, words...)
			assert.Empty(t, r.Processes[0].Threads[0].Frames)
			assert.Contains(t, gap(r, "stacks").Reason, reason)
			assert.NotEmpty(t, gap(r, "stacks").Remedy)
			assert.Contains(t, gap(r, "kernel_stack").Remedy, "SYS_ADMIN")
		})
	}
}

func TestSourceThatChangedIsNotQuoted(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(source)
	require.NoError(t, err)
	copied := testprog.Dir(t) + "/copy.c"
	require.NoError(t, os.WriteFile(copied, text, 0o644))
	program := testprog.Build(t, copied)
	built, err := os.Stat(program)
	require.NoError(t, err)
	require.NoError(t, os.Chtimes(copied, built.ModTime(), built.ModTime().Add(1e9)))
	frame := take(t, false, program).Processes[0].Threads[0].Frames[0]
	assert.NotZero(t, frame.Line)
	assert.Empty(t, frame.Source)
}

// The thread's frame needs a register that only a stop would give, and a stop would end its epoll_wait.
func TestInspectLeavesEpollAlone(t *testing.T) {
	t.Parallel()
	pid := testprog.Start(t, testprog.Shared(t, source), "epoll")
	switches := func() uint64 { return procfile.ReadStatus(procfile.Dir(pid)).Switches }
	testprog.Until(t, "it waits", func() bool {
		wchan, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/wchan")
		return strings.Contains(string(wchan), "poll")
	})
	before := switches()
	r, err := watchdog.Inspect(t.Context(), pid)
	require.NoError(t, err)
	assert.Equal(t, "notice_stops main", ownFunctions(r.Processes[0].Threads[0]))
	assert.Equal(t, before, switches())
}
