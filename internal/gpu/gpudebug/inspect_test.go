//go:build linux

package gpudebug

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

var (
	rocm = []string{"/lib/libc.so.6", "/opt/rocm/lib/libamdhip64.so.6"}
	cuda = []string{"/lib/libcuda.so.570.86"}
)

// install makes scripts the only debuggers, and returns a process for them to look at.
func install(t *testing.T, scripts map[string]string) (pid int) {
	t.Helper()
	pid = testprog.Start(t, "sleep", "600")
	dir := t.TempDir()
	for name, script := range scripts {
		script = fmt.Sprintf("#!/bin/sh\nPATH='%s' target=%d\n%s\n", os.Getenv("PATH"), pid, script)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o755))
	}
	t.Setenv("PATH", dir)
	saved := debuggers
	t.Cleanup(func() { debuggers = saved })
	for i := range debuggers {
		debuggers[i].homes, debuggers[i].folders = nil, nil
	}
	return pid
}

var both = map[string]string{"rocgdb": "cat testdata/rocgdb.txt", "cuda-gdb": "cat testdata/cuda-gdb.txt"}

func TestRocgdb(t *testing.T) {
	pid := install(t, both)
	kernels, gaps := Inspect(t.Context(), pid, rocm)
	assert.Empty(t, gaps)
	require.Len(t, kernels, 2)

	k := kernels[0]
	assert.Equal(t, []any{"exchange<float>", pid, "rocgdb", 3}, []any{k.Name, k.PID, k.SeenBy, k.WaveCount})
	assert.Len(t, k.StopPCs, 3)
	require.Len(t, k.Stacks, 2)
	assert.Equal(t, 2, k.Stacks[0].Count)
	assert.Equal(t, []report.Frame{
		{PC: 0x7e0000001040, Function: "rocshmem::wait_until<long>", File: "/src/shmem.hpp", Line: 88},
		{Function: "exchange<float>", File: "ring.hip", Line: 27},
	}, k.Stacks[0].Frames)
	assert.Contains(t, k.Stacks[0].Hint, "another PE")
	assert.Equal(t, 31, k.Stacks[1].Frames[0].Line, "a wave without a backtrace keeps its frame from the list")
	assert.Empty(t, k.Stacks[1].Hint)

	assert.Equal(t, "older(int*)", kernels[1].Name)
}

func TestCUDA(t *testing.T) {
	// The real one quits in the middle of the attach when its input is /dev/null.
	pid := install(t, map[string]string{"rocgdb": both["rocgdb"], "cuda-gdb": "test -p /dev/stdin && " + both["cuda-gdb"]})
	kernels, gaps := Inspect(t.Context(), pid, cuda)
	assert.Empty(t, gaps)
	require.Len(t, kernels, 2)

	assert.Equal(t, "gather", kernels[0].Name)
	assert.Equal(t, report.Waves{WaveCount: 4, StopPCs: map[report.Address]int{0x7f0000001230: 3, 0x7f0000001500: 1}}, kernels[0].Waves)
	assert.Equal(t, []report.WaveStack{{Count: 3, Frames: []report.Frame{{PC: 0x7f0000001230, Function: "gather(int volatile*)"}}}}, kernels[0].Stacks)

	require.Len(t, kernels[1].Stacks, 1)
	assert.Equal(t, report.Frame{Function: "ncclDevFunc_AllReduce", File: "/nccl/prims_ll.h", Line: 90}, kernels[1].Stacks[0].Frames[0])
	assert.Contains(t, kernels[1].Stacks[0].Hint, "every rank")
}

func TestCloneIsNamedAfterItsFunction(t *testing.T) {
	frame := parseFrame("0x10 in await(int volatile*) [clone scan(int*)] () at a.cu:3")
	assert.Equal(t, report.Frame{PC: 0x10, Function: "await(int volatile*)", File: "a.cu", Line: 3}, frame)
}

func TestCUDAStackWithoutAFocus(t *testing.T) {
	kernels, _ := parseCUDA("#0  0x10 in scan<<<(1,1,1),(1,1,1)>>> () at a.cu:3\n")
	require.Len(t, kernels, 1)
	assert.Equal(t, "scan", kernels[0].Name)

	kernels, understood := parseCUDA("No CUDA kernels.\n#0  0x10 in main () at a.cu:9\n")
	assert.Empty(t, kernels, "that is the host's stack")
	assert.True(t, understood)
}

func TestTheOnlyDebuggerIsUsed(t *testing.T) {
	kernels, _ := Inspect(t.Context(), install(t, map[string]string{"cuda-gdb": both["cuda-gdb"]}), nil)
	require.NotEmpty(t, kernels)
	assert.Equal(t, "cuda-gdb", kernels[0].SeenBy)
}

func TestGaps(t *testing.T) {
	const idle = "echo No dispatches are currently active."
	for name, c := range map[string]struct {
		scripts map[string]string
		modules []string
		want    string
	}{
		"idle":         {map[string]string{"rocgdb": idle}, rocm, ""},
		"absent":       {nil, rocm, "rocgdb is not installed"},
		"both absent":  {nil, nil, "neither rocgdb nor cuda-gdb"},
		"other vendor": {map[string]string{"rocgdb": idle}, cuda, "cuda-gdb is not installed"},
		"no runtime":   {both, nil, "neither ROCm nor CUDA"},
		"refused":      {map[string]string{"rocgdb": "echo ptrace: Operation not permitted.; " + idle}, rocm, "not permitted"},
		"mismatch":     {map[string]string{"rocgdb": "echo amd-dbgapi: unsupported runtime; " + idle}, rocm, "unsupported runtime"},
		"nonsense":     {map[string]string{"rocgdb": "echo hello"}, rocm, "not understood"},
	} {
		t.Run(name, func(t *testing.T) {
			kernels, gaps := Inspect(t.Context(), install(t, c.scripts), c.modules)
			assert.Empty(t, kernels)
			if c.want == "" {
				assert.Empty(t, gaps)
				return
			}
			require.Len(t, gaps, 1)
			assert.Equal(t, "gpu_debugger", gaps[0].Source)
			assert.Contains(t, gaps[0].Reason, c.want)
			assert.NotEmpty(t, gaps[0].Remedy)
		})
	}
}

func TestHungDebuggerLeavesTheTargetRunning(t *testing.T) {
	pid := install(t, map[string]string{"rocgdb": both["rocgdb"] + "; kill -STOP $target; exec sleep 600"})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	done := make(chan []report.Gap)
	go func() {
		kernels, gaps := Inspect(ctx, pid, rocm)
		assert.NotEmpty(t, kernels, "what it printed first is kept")
		done <- gaps
	}()
	testprog.Until(t, "the target is stopped", func() bool { return isStopped(pid) })
	cancel()
	gaps := <-done
	require.Len(t, gaps, 1)
	assert.Contains(t, gaps[0].Reason, "in time")
	assert.False(t, isStopped(pid))
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"testdata/rocgdb.txt", "testdata/cuda-gdb.txt"} {
		seed, err := os.ReadFile(name)
		require.NoError(f, err)
		f.Add(string(seed))
	}
	f.Fuzz(func(t *testing.T, output string) {
		for _, d := range &debuggers {
			kernels, _ := d.parse(output)
			for _, k := range kernels {
				stacked := 0
				for _, s := range k.Stacks {
					stacked += s.Count
				}
				assert.LessOrEqual(t, stacked, k.WaveCount)
			}
		}
	})
}
