//go:build linux

package cpython

import (
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/lang/stdio"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const parkedThreads = 7

func TestFramesAreThoseThatPythonSees(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		pid, threads := start(t, parkedThreads, python, "testdata/parked.py", "threads")
		for _, p := range threads {
			awaitRead(t, p.TID)
		}
		space, mem := open(t, pid)
		in := mustRead(t, space, mem)
		assert.Equal(t, "Python "+in.Version+"\n", testprog.Run(t, python, "-V"))
		assert.Zero(t, in.GILHolder)
		require.Len(t, in.Threads, parkedThreads)

		for name, p := range threads {
			want := p.Frames
			if name == "deep" {
				want[keptInner-1].Omitted = len(want) - keptInner - keptOuter
				want = slices.Delete(want, keptInner, len(want)-keptOuter)
			}
			require.NoError(t, in.Threads[p.TID].Err)
			assert.Equal(t, strings.TrimPrefix(name, "main"), in.Threads[p.TID].Name)
			assert.Equal(t, want, pythonFrames(in.Threads[p.TID].Merge(nil, nil)), name)
		}

		callback := threads["callback"]
		unwound, err := unwind.Stack(space, mem, unwind.FromSyscall(awaitRead(t, callback.TID)))
		require.NoError(t, err)
		native := symbolize.New(symbolize.Options{}).Stacks(t.Context(), []symbolize.Stack{{Space: space, Frames: unwound}})[0]
		checkMerge(t, in.Threads[callback.TID], callback.Frames, native, unwound)
	})
}

// checkMerge takes a thread in which Python called qsort, which called Python.
func checkMerge(t *testing.T, thread *Thread, python, native []report.Frame, unwound []unwind.Frame) {
	before := slices.Clone(native)
	merged := thread.Merge(native, unwound)
	assert.Equal(t, before, native)
	assert.Equal(t, python, pythonFrames(merged))
	assert.Equal(t, native, slices.DeleteFunc(slices.Clone(merged), func(f report.Frame) bool { return f.Language == "python" }))

	at := func(name string) int {
		return slices.IndexFunc(merged, func(f report.Frame) bool { return strings.Contains(f.Function, name) })
	}
	assert.IsIncreasing(t, []int{0, at("park"), at("compare"), at("qsort"), at("ffi_call"), at("_bootstrap")})
	for i, f := range merged[:len(merged)-1] {
		if f.Language != "python" || merged[i+1].Language == "python" {
			continue
		}
		rest := merged[i+1:]
		host := rest[slices.IndexFunc(rest, func(f report.Frame) bool { return !f.Inlined })]
		assert.Equal(t, f.Module, host.Module)
		assert.Regexp(t, "^(_PyEval_EvalFrameDefault.*|_TAIL_CALL_.*|)$", host.Function, "after %s", f.Function)
	}
	assert.NotEqual(t, "python", merged[len(merged)-1].Language)

	nameless := slices.Clone(native)
	for i := range nameless {
		nameless[i].Function = ""
	}
	if anchored := thread.calls[0].anchor != 0; anchored { // 3.9 goes by names
		for i, f := range thread.Merge(nameless, unwound) {
			assert.Equal(t, merged[i].Language, f.Language, "frame %d without names", i)
		}
	}
	for n := range native {
		assert.Equal(t, python, pythonFrames(thread.Merge(native[:n], unwound[:min(n, len(unwound))])), "cut at %d", n)
	}
}

func TestForkedChild(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		_, threads := start(t, 1, python, "testdata/parked.py", "forked")
		child := threads["child"]
		awaitRead(t, child.TID)
		space, mem := open(t, child.TID)
		in := mustRead(t, space, mem)
		require.Len(t, in.Threads, 1)
		assert.Equal(t, child.Frames, pythonFrames(in.Threads[child.TID].Merge(nil, nil)))
	})
}

func TestGIL(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		// The option turns the GIL on in a free-threaded build.
		pid, threads := start(t, 2, python, "-X", "gil=1", "testdata/parked.py", "holder")
		awaitRead(t, pid)
		space, mem := open(t, pid)
		in := mustRead(t, space, mem)
		assert.Equal(t, pid, in.GILHolder)
		testprog.Until(t, "the other thread waits for the GIL", func() bool {
			futex, _, _, ok := inSyscall(threads["waiter"].TID, syscall.SYS_FUTEX)
			return ok && in.GILStart <= futex && futex < in.GILEnd
		})
	})
}

func TestRunningThreadGetsOnlyCallsThatHappen(t *testing.T) {
	type caller struct {
		function string
		line     int
	}
	callers := map[string]caller{
		"leaf": {"left", 11}, "numbers": {"right", 20}, "left": {"loop", 26}, "right": {"loop", 27}, "loop": {"<module>", 30},
	}
	forEachPython(t, func(t *testing.T, python string) {
		pid, _ := start(t, 1, python, "testdata/busy.py")
		space, mem := open(t, pid)
		withFrames := 0
		for range 100 {
			frames := mustRead(t, space, mem).Threads[pid].Merge(nil, nil)
			if len(frames) == 0 {
				continue
			}
			withFrames++
			require.Equal(t, "<module>", frames[len(frames)-1].Function)
			for i, f := range frames[1:] {
				require.Equal(t, callers[frames[i].Function], caller{f.Function, f.Line}, "%v", frames)
			}
		}
		assert.Positive(t, withFrames)
	})
}

func standard(fd int) bool { return fd <= 2 }

func TestUnflushed(t *testing.T) {
	cases := []struct{ code, want string }{
		{"pass", ""},
		{"sys.stdout = open(os.devnull, 'w'); print('elsewhere')", ""},
		{"sys.stdout.write('one piece')", "one piece"},
		{"print('step', 7); print('café ☕'); sys.stderr.write('no newline')", "step 7\ncafé ☕\nno newline"},
		{"sys.stdout.buffer.write(b'bytes, '); print('then text')", "bytes, then text\n"},
		{"print('é' * 3000, 'end!')", strings.Repeat("é", 3000) + " end!\n"},
	}
	forEachPython(t, func(t *testing.T, python string) {
		for _, c := range cases {
			pid, _ := start(t, 1, python, "-Sc", "import os, sys; print({}, flush=True); "+c.code+"; os.read(0, 1)")
			awaitRead(t, pid)
			space, mem := open(t, pid)
			assert.Equal(t, c.want, mustRead(t, space, mem).Unflushed(mem, standard), c.code)
		}
	})
}

func TestOtherProgramIsNoPython(t *testing.T) {
	pid, _ := start(t, 1, "sh", "-c", "echo {}; read line")
	in, err := Read(open(t, pid))
	require.NoError(t, err)
	assert.Nil(t, in)
}

func TestUnknownInterpreterIsNamed(t *testing.T) {
	for version, want := range map[string]string{
		"0x036302f0": "CPython 3.99.2: this version is not supported",
		"0x030e00a3": "CPython 3.14.0a3: an alpha or beta",
		"0x030d01f0": "CPython 3.13.1: its table of offsets is missing",
		"0x030c04f0": "CPython 3.12.4: its list of threads is damaged",
	} {
		pid, _ := start(t, 1, testprog.Build(t, "testdata/impostor.c", "-DVERSION="+version))
		_, err := Read(open(t, pid))
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "3.9 to 3.15")
	}
}

// garbled gives a process's memory with some words replaced by others of the same page.
type garbled struct {
	mem  *memory.Cache
	seed uint64
}

func (g garbled) ReadAt(p []byte, off int64) (int, error) {
	n, err := g.mem.ReadAt(p, off)
	random := rand.New(rand.NewPCG(g.seed, uint64(off)))
	for range n / 512 {
		copy(p[random.IntN(n/8)*8:][:8], p[random.IntN(n/8)*8:])
	}
	return n, err
}

func TestDamagedMemoryGivesBoundedResults(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		pid, _ := start(t, 2, python, "testdata/parked.py", "holder")
		space, intact := open(t, pid)
		for seed := range uint64(30) {
			mem := memory.NewCache(garbled{intact, seed})
			in, _ := Read(space, mem)
			if in == nil {
				continue
			}
			for _, thread := range in.Threads {
				assert.LessOrEqual(t, len(thread.Merge(nil, nil)), keptInner+keptOuter)
			}
			assert.LessOrEqual(t, len(in.Unflushed(mem, standard)), stdio.MaxText)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	pid, _ := start(b, parkedThreads, testprog.Tool(b, "python3"), "testdata/parked.py", "threads")
	space, mem := open(b, pid)
	for b.Loop() {
		mustRead(b, space, mem)
	}
}
