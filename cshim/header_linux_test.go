package cshim_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

var hangFlags = []string{"-DHANGWATCH_WARNINGS", "testdata/second_unit.c"}

func sharedHang(t *testing.T) string { return testprog.Shared(t, "testdata/hang.c", hangFlags...) }

func buildHang(t *testing.T, compiler string, flags ...string) string {
	t.Helper()
	return testprog.BuildWith(t, compiler, "testdata/hang.c", append(flags, hangFlags...)...)
}

// dumpOf returns what the program printed when its own alarm rang.
func dumpOf(t *testing.T, exe, how string) string {
	t.Helper()
	end := run(t, exe, how, "1")
	require.Equal(t, 124, end.status, end.stderr)
	return end.stderr
}

func show(t *testing.T, log string) *report.Report {
	t.Helper()
	path := filepath.Join(t.TempDir(), "job.log")
	require.NoError(t, os.WriteFile(path, []byte(log), 0o644))
	end, r := reported(t, "show", path)
	require.Zero(t, end.status, end.stderr)
	require.Len(t, r.Processes, 1)
	return r
}

func threadNamed(t *testing.T, r *report.Report, name string) report.Thread {
	t.Helper()
	threads := r.Processes[0].Threads
	i := slices.IndexFunc(threads, func(th report.Thread) bool { return th.Name == name })
	require.GreaterOrEqual(t, i, 0, "no thread is named %s", name)
	return threads[i]
}

func TestHeaderInEveryKindOfBuild(t *testing.T) {
	t.Parallel()
	for _, build := range testprog.Sweep(4,
		"gcc -std=c99 -pedantic", "g++ -std=c++11", "gcc -static", "musl-gcc",
		"gcc -O0", "gcc -flto", "gcc -fsanitize=address", "clang -std=c99", "musl-gcc -static",
	) {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			r := show(t, dumpOf(t, buildHang(t, words[0], words[1:]...), "spin"))
			assert.Equal(t, report.OutcomeTimeout, r.Outcome)
			stack := strings.Join(functions(threadNamed(t, r, "worker")), " ")
			assert.True(t, strings.HasPrefix(stack, "spin"), stack)
			if words[0] != "musl-gcc" { // which has no backtrace()
				assert.Contains(t, stack, "worker")
				assert.Contains(t, functions(threadNamed(t, r, "hang")), "main")
			}
		})
	}
}

func TestAlarmCanBeCancelled(t *testing.T) {
	t.Parallel()
	assert.Equal(t, ending{}, run(t, sharedHang(t), "cancel", "30"))
}

func TestDumpListsAThreadThatMasksTheAlarm(t *testing.T) {
	t.Parallel()
	r := show(t, dumpOf(t, sharedHang(t), "masked"))
	assert.Contains(t, functions(threadNamed(t, r, "hang")), "take_both")
	assert.NotEmpty(t, threadNamed(t, r, "worker").StackError)
	assert.True(t, slices.ContainsFunc(r.Gaps, func(g report.Gap) bool { return g.Source == "stacks" }), r.Gaps)
}

func TestDumpEndsThoughTheLoadersLockIsHeld(t *testing.T) {
	t.Parallel()
	r := show(t, dumpOf(t, sharedHang(t), "loader"))
	assert.Contains(t, functions(threadNamed(t, r, "worker")), "dl_iterate_phdr")
	assert.NotEmpty(t, threadNamed(t, r, "hang").Frames)
}

func TestDumpInALog(t *testing.T) {
	t.Parallel()
	exe := buildHang(t, "gcc")
	dump := dumpOf(t, exe, "deadlock")
	clean := show(t, dump)
	require.Subset(t, functions(threadNamed(t, clean, "worker")), []string{"take_both", "worker"})

	t.Run("as a CI service saves it", func(t *testing.T) {
		log := "\ufeffRun ./hang\r\n\r\n"
		for line := range strings.Lines(dump) {
			log += "2026-01-02T03:04:05.678Z 1: \x1b[31m" + strings.TrimSuffix(line, "\n") + "\x1b[0m\r\nother output\r\n"
		}
		assert.Equal(t, clean.Processes, show(t, log).Processes)
	})

	t.Run("after a rebuild", func(t *testing.T) {
		require.NoError(t, os.Rename(buildHang(t, "gcc", "-O0"), exe))
		r := show(t, dump)
		frames := slices.DeleteFunc(threadNamed(t, r, "worker").Frames, func(f report.Frame) bool { return f.Module != exe })
		require.NotEmpty(t, frames)
		for _, frame := range frames {
			assert.Empty(t, frame.Function)
		}
		assert.True(t, slices.ContainsFunc(r.Gaps, func(g report.Gap) bool { return strings.Contains(g.Reason, "hang") }), r.Gaps)
	})
}
