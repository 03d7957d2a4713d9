package cshim_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const harmless = "testdata/harmless.c"

func TestShimNeedsNoLoaderLock(t *testing.T) {
	t.Parallel()
	plugin := testprog.Build(t, harmless, "-DPLUGIN", "-shared", "-fPIC", bindNow)
	loader := testprog.Build(t, harmless, "-DLOADER="+strconv.Quote(plugin), "-Wno-unused-function", "-shared", "-fPIC")
	assertInvisible(t, testprog.Shared(t, harmless), plugin)
	assertInvisible(t, testprog.Build(t, harmless, "-Wl,--no-as-needed", loader), "at-start")
}

func TestShimCallsTheNextPreloadedLibrary(t *testing.T) {
	t.Parallel()
	exe := testprog.Shared(t, "testdata/steps.c")
	for _, style := range []string{"gnu", "sysv"} {
		library := testprog.Build(t, "testdata/own_raise.c", "-shared", "-fPIC", "-Wl,--hash-style="+style)
		end := wrapped(t, "sh", "-c", `LD_PRELOAD="$LD_PRELOAD:$1" exec "$0" raise 15`, exe, library)
		assert.Equal(t, 15, end.status, style)
	}
}

func TestExecPassesItsArgumentsOn(t *testing.T) {
	t.Parallel()
	assert.Equal(t, ending{stdout: "7 this\n"}, wrapped(t, testprog.Shared(t, harmless), "execl"))
}

func TestSignalStacksCostTheProgramNothing(t *testing.T) {
	t.Parallel()
	exe := testprog.Shared(t, harmless)
	for _, how := range []string{"deep-handler", "stacks-are-freed", "locked", "limited"} {
		t.Run(how, func(t *testing.T) { assertInvisible(t, exe, how) })
	}
}

func TestSignalKillsAsItWouldUnwrapped(t *testing.T) {
	t.Parallel()
	exe := testprog.Shared(t, harmless)
	for how, signal := range map[string]unix.Signal{
		"sandboxed": unix.SIGABRT, "alarm-from-thread": unix.SIGALRM, "alarm-in-vfork": unix.SIGALRM,
		"alarm-restored": unix.SIGALRM, "exit-from-crowd": unix.SIGSEGV,
	} {
		t.Run(how, func(t *testing.T) {
			assert.Equal(t, 128+int(signal), run(t, exe, how).status)
			assert.Equal(t, 128+int(signal), wrapped(t, exe, how).status)
		})
	}
}

func TestNoThreadOutlivesACrash(t *testing.T) {
	t.Parallel()
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		exe := testprog.BuildWith(t, compiler, "testdata/steps.c")
		for _, then := range []string{"exit 0", "_exit 0", "exit_group 0", "exec 0", "out 1", "kill 9", "abort 0"} {
			t.Run(compiler+"/"+then, func(t *testing.T) {
				script := `"$0" outlive-crash 0 ` + then + `; echo $?; exec "$0" outlive-crash 0 ` + then
				end, r := reported(t, "", "sh", "-c", script, exe)
				assert.Equal(t, "139\n", end.stdout, "in a child")
				assert.Equal(t, 139, end.status)
				require.Len(t, r.Processes, 2)
				assert.Len(t, r.Processes[1].Threads, 2)
			})
		}
	}
}

func TestThreadsBesideACrashKeepTheirStacksAndWaits(t *testing.T) {
	t.Parallel()
	_, r := reported(t, "", testprog.Build(t, "testdata/crash.c"), "beside-others")
	require.Len(t, r.Processes, 1)
	by := map[string]report.Thread{}
	for _, thread := range r.Processes[0].Threads {
		by[thread.Name] = thread
		assert.Empty(t, thread.StackError)
		assert.NotContains(t, strings.Join(functions(thread), " "), "restore_rt")
	}
	for name, state := range map[string]string{"locker": "S", "sleeper": "S", "spinner": "R"} {
		assert.Contains(t, functions(by[name]), name)
		assert.Equal(t, state, by[name].State, name)
	}
	require.NotNil(t, by["locker"].Wait)
	assert.Equal(t, report.WaitLock, by["locker"].Wait.Kind)
	assert.Nil(t, by["sleeper"].Wait, "the shim's own wait is not the program's")
}

func TestProgramOverwrittenAfterItsCrashIsNotNamed(t *testing.T) {
	t.Parallel()
	crash, other := testprog.Build(t, "testdata/crash.c"), testprog.Shared(t, "testdata/steps.c")
	_, r := reported(t, "", "sh", "-c", `"$0" segv; cat "$1" >"$0"; exit 139`, crash, other)
	require.Len(t, r.Processes, 2)
	frames := r.Processes[1].Threads[0].Frames
	require.NotEmpty(t, frames)
	assert.Equal(t, report.Frame{PC: frames[0].PC, Module: crash, Offset: frames[0].Offset}, frames[0])
	assert.Contains(t, fmt.Sprint(r.Gaps), "overwritten after the crash")
}

// Were the abort held for its stacks, the KILL would come first.
func TestLimitsSignalMayDumpCore(t *testing.T) {
	t.Parallel()
	end := run(t, testprog.Hangwatch(t), "--timeout", "1s", "--signal", "ABRT", "--kill-after", "4s", "--", "sh", "-c", "trap : ABRT; sleep 1000; echo $?")
	assert.Equal(t, "134\n", end.stdout)
}
