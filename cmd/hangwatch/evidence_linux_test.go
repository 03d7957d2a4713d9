package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const (
	firmwareError = "amdgpu 0000:0a:00.0: amdgpu: MES failed to respond to msg=ADD_QUEUE"
	memoryFault   = "Memory access fault by GPU node-2 (Agent handle: 0x55aa00) on address 0x7f001000. Reason: Page not present or supervisor privilege."
)

func TestKernelLogIsFollowedAsItGrows(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `echo '3,1,9000000000000,-;`+firmwareError+`' >kmsg
		hangwatch $SOON --kmsg kmsg --json r bash -c '
			echo "3,2,5,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=1, name=neighbour, Ch 00000008, MMU Fault" >>kmsg; exec subject nap'`)
	records := j.report("r").KernelLog.Records
	require.Len(t, records, 2)
	assert.Equal(t, []any{"firmware", true}, []any{records[0].Class, records[0].BeforeStart})
	assert.Equal(t, []any{"xid", false}, []any{records[1].Class, records[1].BeforeStart})
	assert.Equal(t, "other", records[1].Job)
}

func TestOOMKillIsToldFromAnotherKill(t *testing.T) {
	cases(t, map[string]bool{"$$ (bash)": true, "1 (neighbour)": false}, func(t *testing.T, ours bool) {
		victim := strings.ReplaceAll(filepath.Base(t.Name()), "_", " ")
		j := finish(t, 137, `touch kmsg; hangwatch --kmsg kmsg --sysfs . --json r bash -c '
			echo "3,1,5,-;Out of memory: Killed process `+victim+` total-vm:9000kB, anon-rss:8000kB" >>kmsg; kill -KILL $$'`)
		assert.Equal(t, ours, j.report("r").Verdict.Kind == report.OOM)
	})
}

func TestMissingKernelLogIsAGap(t *testing.T) {
	t.Parallel()
	r := finish(t, 124, "hangwatch $SOON --kmsg absent --json r subject nap").report("r")
	assert.False(t, r.KernelLog.Readable)
	assert.Contains(t, gapSources(r), "kernel_log")
}

func TestFaultExplainsAFailureAndChangesNoStatus(t *testing.T) {
	t.Parallel()
	j := finish(t, 3, `hangwatch sh -c 'echo "$FAULT"; exit 3'`, "FAULT="+memoryFault)
	assert.Contains(t, j.headline(), "gpu-fault")
	assert.Empty(t, finish(t, 0, `hangwatch sh -c 'echo "$FAULT"'`, "FAULT="+memoryFault).read("stderr"))
}

func TestHookRunsWhileTheTreeLives(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON --json r --on-hang 'cp r draft; seq 1000; cat /proc/$HANGWATCH_PIDS/comm; exit 4' subject nap`)
	assert.Contains(t, functions(j.report("draft")), "nap", "the evidence is saved first")
	hook := j.report("r").OnHang
	assert.Equal(t, 4, hook.ExitCode)
	assert.Equal(t, []string{"1000", "subject"}, hook.Output[len(hook.Output)-2:])
	assert.Less(t, len(hook.Output), 1000)
	assert.NoFileExists(t, finish(t, 1, "hangwatch --on-hang 'touch ran' false").path("ran"))
}

// standIn puts a rocgdb with that body on the PATH.
func standIn(body string) string {
	return "cat >rocgdb <<'END'\n#!/bin/sh\n" + body + "\nEND\nchmod +x rocgdb; PATH=$PWD:$PATH; "
}

func TestGPUDebuggerNamesTheKernel(t *testing.T) {
	t.Parallel()
	transcript, err := filepath.Abs("../../internal/gpu/gpudebug/testdata/rocgdb.txt")
	require.NoError(t, err)
	j := finish(t, 124, standIn("cp r draft; cat "+transcript)+"hangwatch $SOON --gpu-debugger --json r subject nap")
	assert.Contains(t, functions(j.report("draft")), "nap", "the evidence is saved first")
	assert.Contains(t, j.report("r").GPU.Kernels[0].Name, "exchange")
	assert.Contains(t, j.read("stderr"), "exchange")
}

func TestCancelCutsSlowEvidenceShort(t *testing.T) {
	const stalls = "echo begun >tool; exec sleep 999"
	cases(t, map[string]string{"hook": "--on-hang '" + stalls + "'", "debugger": "--gpu-debugger"}, func(t *testing.T, flag string) {
		j := start(t, standIn(stalls)+"exec hangwatch $SOON --rerun-traced --json r "+flag+" subject nap")
		r := j.await("tool", "begun").signal(unix.SIGTERM).ends(124).report("r")
		assert.Contains(t, functions(r), "nap")
		assert.Nil(t, r.Rerun)
		assert.Empty(t, j.living())
	})
}

func TestDebugAgentIsAskedForItsWaves(t *testing.T) {
	t.Parallel()
	agent := testprog.Build(t, "testdata/agent.c", "-shared", "-fPIC")
	// The shell loads what HSA_TOOLS_LIB names, as ROCm's runtime would.
	j := finish(t, 124, "cp "+agent+` librocm-debug-agent.so.2
		LD_LIBRARY_PATH=$PWD hangwatch $SOON --debug-agent --json r sh -c 'LD_PRELOAD=$HSA_TOOLS_LIB exec subject nap'`)
	r := j.report("r")
	require.NotNil(t, r.GPU)
	require.Len(t, r.GPU.Kernels, 1)
	assert.Equal(t, "endless_kernel", r.GPU.Kernels[0].Name)
	assert.NotContains(t, gapSources(r), "debug_agent")
}

func TestDebugAgentThatIsNotLoadedIsNamed(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch $SOON --debug-agent --json r subject listen", "HSA_TOOLS_LIB=libprofiler.so")
	assert.Contains(t, j.read("stderr"), "HSA_TOOLS_LIB")
	assert.NotContains(t, j.read("stdout"), "heard QUIT", "it would kill a process without the agent")
	assert.Contains(t, finish(t, 1, "hangwatch --debug-agent false", "HSA_TOOLS_LIB=libprofiler.so").read("stderr"), "HSA_TOOLS_LIB")
}

func TestTracedRerun(t *testing.T) {
	type want struct {
		first, second string
		status        int
		reproduced    bool
	}
	const hangs, faults = "exec subject nap", `echo "$FAULT"; exit 3`
	cases(t, map[string]want{
		"hangs again":  {hangs, hangs, 124, true},
		"passes":       {hangs, "true", 124, false},
		"faults again": {faults, faults, 3, true},
	}, func(t *testing.T, c want) {
		j := finish(t, c.status, `hangwatch $SOON --timeout 1h --rerun-traced --json r bash -c '
			if test -z "$AMD_LOG_LEVEL"; then `+c.first+`; fi; seq -f "trace %g" 5000; `+c.second+`'`, "FAULT="+memoryFault)
		rerun := j.report("r").Rerun
		require.NotNil(t, rerun)
		assert.Equal(t, c.reproduced, rerun.Reproduced)
		assert.Less(t, len(rerun.OutputTail), 5000)
		assert.NotContains(t, j.read("stdout"), "trace")
		assert.Contains(t, j.read("stderr"), "trace 5000")
		assert.Equal(t, 1, strings.Count("\n"+j.read("stderr"), "\nhangwatch:"), "the report comes once")
		assert.Empty(t, j.living())
	})
}

func TestPlainFailureIsNotRerun(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "run\n", finish(t, 1, "hangwatch --rerun-traced sh -c 'echo run >>runs; exit 1'").read("runs"))
}

func TestKmsg(t *testing.T) {
	t.Parallel()
	const save = "echo '[   12.5] " + firmwareError + "' >saved; "
	j := finish(t, 1, save+"hangwatch kmsg saved --json r")
	assert.Contains(t, j.read("stdout"), "MES failed")
	assert.Equal(t, "firmware", j.report("r").KernelLog.Records[0].Class)
	assert.Len(t, finish(t, 1, save+"hangwatch kmsg --json - - <saved").report("stdout").KernelLog.Records, 1)
	finish(t, 0, "echo '[    1.0] usb 1-1: new device' | hangwatch kmsg -")
	assert.Contains(t, finish(t, 125, "hangwatch kmsg absent.log").headline(), "absent.log")
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	passed := func(r *report.Report) map[string]bool {
		results := map[string]bool{}
		for _, check := range r.Checks {
			results[check.Name] = check.OK
			assert.Equal(t, check.OK, check.Remedy == "", check.Name)
		}
		return results
	}
	j := finish(t, 0, "touch kmsg; "+testprog.Strict(t)+" hangwatch doctor --kmsg kmsg --sysfs . --json r")
	assert.Subset(t, passed(j.report("r")), map[string]bool{"proc": true, "shim": true, "ptrace": false, "kernel stack": false, "kernel log": true})
	assert.Contains(t, j.read("stdout"), "SYS_ADMIN")
	assert.Empty(t, j.living())

	j = finish(t, 1, "echo '3,1,5,-;"+firmwareError+"' >kmsg; hangwatch doctor --kmsg kmsg --json r")
	assert.True(t, passed(j.report("r"))["ptrace"])
}
