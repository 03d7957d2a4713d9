package cshim_test

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// Lazy binding would need the stack that the cramped cases lack.
const bindNow = "-Wl,-z,now"

func TestCrashIsReportedWithItsStack(t *testing.T) {
	t.Parallel()
	exe := testprog.Build(t, "testdata/crash.c", bindNow)
	for _, c := range []struct {
		how             string
		signal          unix.Signal
		function, cause string
	}{
		{"segv", unix.SIGSEGV, "write_nowhere", "null pointer"},
		{"bus", unix.SIGBUS, "read_past_file", "invalid access"},
		{"ill", unix.SIGILL, "bad_instruction", "illegal instruction"},
		{"fpe", unix.SIGFPE, "divide", ""},
		{"abort", unix.SIGABRT, "give_up", "abort"},
		{"overflow", unix.SIGSEGV, "recurse", "stack overflow"},
		{"thread-overflow", unix.SIGSEGV, "recurse", "stack overflow"},
		{"raise-again", unix.SIGSEGV, "write_nowhere", ""},
		{"exit-during-crash", unix.SIGSEGV, "write_nowhere", "null pointer"},
	} {
		t.Run(c.how, func(t *testing.T) {
			bare := run(t, exe, c.how)
			end, r := reported(t, "", exe, c.how)
			assert.Equal(t, 128+int(c.signal), bare.status)
			assert.Equal(t, bare.status, end.status)
			assert.Equal(t, bare.stdout, end.stdout)

			require.Len(t, r.Processes, 1)
			death, threads := r.Processes[0].Death, r.Processes[0].Threads
			require.NotNil(t, death)
			assert.Equal(t, report.Crash, r.Verdict.Kind)
			assert.Equal(t, unix.SignalName(c.signal), death.Signal)
			assert.Contains(t, death.Cause, c.cause)
			i := slices.IndexFunc(threads, func(th report.Thread) bool { return th.TID == death.TID })
			require.GreaterOrEqual(t, i, 0)
			assert.Contains(t, functions(threads[i]), c.function)
			assert.False(t, slices.ContainsFunc(threads[i].Frames, func(f report.Frame) bool { return shim.IsObject(f.Module) }))
		})
	}
}

func TestProgramDiesOfTheSameSignal(t *testing.T) {
	t.Parallel()
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		exe := testprog.BuildWith(t, compiler, "testdata/crash.c", bindNow)
		for how, signal := range map[string]unix.Signal{
			"alarm": unix.SIGALRM, "alarm-in-sigsuspend": unix.SIGALRM, "segv": unix.SIGSEGV, "thread-overflow": unix.SIGSEGV,
			"cramped-raise": unix.SIGILL, "cramped-abort": unix.SIGABRT,
		} {
			t.Run(compiler+"/"+how, func(t *testing.T) {
				assert.Equal(t, 128+int(signal), run(t, exe, how).status)
				assert.Equal(t, 128+int(signal), wrapped(t, exe, how).status)
			})
		}
	}
}

func TestCoreDumpHoldsTheOriginalFault(t *testing.T) {
	t.Parallel()
	exe := testprog.Build(t, "testdata/crash.c", "-no-pie")
	dumpCore := func(runner func(*testing.T, ...string) ending) fault {
		dir := t.TempDir()
		runner(t, "sh", "-c", `ulimit -c unlimited && cd "$1" && exec "$0" segv`, exe, dir)
		cores, _ := filepath.Glob(filepath.Join(dir, "core*"))
		if len(cores) != 1 {
			testprog.Missing(t, "core dumps are off, or go to another folder")
		}
		return readFault(t, cores[0])
	}
	bare := dumpCore(run)
	assert.EqualValues(t, unix.SIGSEGV, bare.signal)
	assert.Equal(t, bare, dumpCore(wrapped))
}

type fault struct {
	signal, code uint32
	address, pc  uint64
}

func readFault(t *testing.T, path string) (f fault) {
	const siginfoNote, registersAt, nameSize = 0x53494749, 112, 8
	core, err := elf.Open(path)
	require.NoError(t, err)
	defer core.Close()
	notes, err := io.ReadAll(core.Progs[0].Open())
	require.NoError(t, err)
	pcIndex := map[string]int{"amd64": 16, "arm64": 32}[runtime.GOARCH]
	for order := binary.NativeEndian; f.signal == 0; {
		size, kind, body := order.Uint32(notes[4:]), order.Uint32(notes[8:]), notes[12+nameSize:]
		switch kind {
		case uint32(elf.NT_PRSTATUS):
			f.pc = order.Uint64(body[registersAt+8*pcIndex:])
		case siginfoNote:
			f.signal, f.code, f.address = order.Uint32(body), order.Uint32(body[8:]), order.Uint64(body[16:])
		}
		notes = body[(size+3)&^3:]
	}
	return f
}

func TestRustReportsItsOwnStackOverflow(t *testing.T) {
	t.Parallel()
	exe := filepath.Join(t.TempDir(), "overflow")
	testprog.Run(t, "rustc", "testdata/overflow.rs", "-o", exe)
	for _, where := range []string{"main", "thread"} {
		end := wrapped(t, exe, where)
		assert.Equal(t, 128+int(unix.SIGABRT), end.status)
		own, _, _ := strings.Cut(end.stderr, "hangwatch:")
		assert.Contains(t, own, "has overflowed its stack")
	}
}

func TestValgrindSeesTheFaultItself(t *testing.T) {
	t.Parallel()
	end := wrapped(t, testprog.Tool(t, "valgrind"), "-q", "--tool=none", "--vgdb=no", testprog.Build(t, "testdata/crash.c"), "segv")
	assert.Equal(t, 128+int(unix.SIGSEGV), end.status)
	assert.Contains(t, end.stderr, "default action of signal 11")
}
