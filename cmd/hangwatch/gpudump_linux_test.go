package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// withDriver starts a script that has a stand-in for NVIDIA's driver, which plays back the recorded dumps.
func withDriver(t *testing.T) string {
	t.Helper()
	recorded, err := filepath.Abs("../../internal/gpu/cudadump/testdata")
	require.NoError(t, err)
	return `export TMPDIR=$PWD/tmp RECORDED=` + recorded + `; mkdir tmp
		dump() { local file=${CUDA_COREDUMP_FILE/\%p/$BASHPID}; zcat "$RECORDED/$1.core.gz" >"$file"; }
		listen() { local pipe=${CUDA_COREDUMP_PIPE/\%p/$BASHPID}; mkfifo "$pipe"; exec 3<>"$pipe"; }
		asked() { read -r -n 1 -u 3; }
		export -f dump listen asked
	`
}

func kernelNames(r *report.Report) (names []string) {
	if r.GPU == nil {
		return nil
	}
	for _, k := range r.GPU.Kernels {
		names = append(names, k.Name)
	}
	return names
}

func TestGPUDumpIsAskedForOnceTheHostsReportIsSaved(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, withDriver(t)+`hangwatch $SOON --gpu-dump --json r bash -c 'listen; ready; asked; cp r draft; dump straggler; asked'`)
	assert.NotEmpty(t, functions(j.report("draft")))
	r := j.report("r")
	assert.Equal(t, []string{"reduce_tiles<int>"}, kernelNames(r))
	assert.Equal(t, r.PID, r.GPU.Kernels[0].PID)
	assert.Contains(t, j.read("stderr"), "await_ticket (scenes.cu:19)")
	assert.Empty(t, j.living())
	left, err := filepath.Glob(j.path("tmp/hangwatch-gpu-dump-*"))
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestAllRanksAreAskedForTheirDumpsAtOnce(t *testing.T) {
	t.Parallel()
	// Neither writes its dump before the other has been asked.
	j := finish(t, 124, withDriver(t)+`hangwatch $SOON --gpu-dump --json r bash -c '
		(listen; touch listens; asked; touch a; await b; dump straggler; asked) &
		listen; await listens; ready; asked; touch b; await a; dump idle; asked'`)
	r := j.report("r")
	assert.Equal(t, []string{"reduce_tiles<int>"}, kernelNames(r))
	assert.Equal(t, []int{r.PID}, r.GPU.IdlePIDs)
}

func TestGPUFaultFailsARunThatExitsWithZero(t *testing.T) {
	cases(t, map[string][2]string{
		"whole":       {"dump gather", "kernel gather faulted in fetch (scenes.cu:37): warp illegal address"},
		"in a child":  {"(dump gather)", "kernel gather faulted"},
		"trap":        {"dump trap", "kernel give_up faulted at scenes.cu:52: trap"},
		"cut short":   {`dump gather; truncate -s 9999 "${CUDA_COREDUMP_FILE/\%p/$$}"`, "cut short"},
		"kernel gone": {"dump idle", "its dump does not show in which kernel"},
	}, func(t *testing.T, c [2]string) {
		j := finish(t, 1, withDriver(t)+`hangwatch --gpu-dump bash -c '`+c[0]+`'`)
		assert.Contains(t, j.headline(), "gpu-fault")
		assert.Contains(t, j.read("stderr"), c[1])
		assert.Contains(t, j.read("stderr"), "exited with status 0")
	})
}

// A process that exits right after a kernel's last instruction has faulted leaves only these records.
func TestGPUFaultWithoutADumpIsFoundInTheKernelLog(t *testing.T) {
	const logs = `touch kmsg; xid() { echo "3,2,5,-;NVRM: Xid (PCI:0000:00:06): $1, pid=${2:-$BASHPID}, name=bash, channel 0x28" >>kmsg; }; export -f xid; `
	type row struct {
		flag, script string
		status       int
	}
	cases(t, map[string]row{
		"its own":             {"--gpu-dump", "xid 31", 1},
		"a brief child's":     {"--gpu-dump", `(listen; xid 31; rm "${CUDA_COREDUMP_PIPE%/*}"/pipe.*)`, 1},
		"a neighbour's":       {"--gpu-dump", "xid 31 1", 0},
		"a pid by accident":   {"--gpu-dump", "xid 13", 0},
		"nothing was changed": {"", "xid 31", 0},
	}, func(t *testing.T, c row) {
		j := finish(t, c.status, withDriver(t)+logs+"hangwatch --kmsg kmsg "+c.flag+" bash -c '"+c.script+"'")
		if c.status != 0 {
			assert.Contains(t, j.headline(), "gpu-fault")
			assert.Contains(t, j.read("stderr"), "before the driver could write a dump")
		}
	})
}

func TestGPUDumpLeavesOtherResultsAlone(t *testing.T) {
	t.Parallel()
	assert.Empty(t, finish(t, 0, withDriver(t)+`hangwatch --gpu-dump bash -c listen`).read("stderr"))
	finish(t, 7, withDriver(t)+`hangwatch --gpu-dump bash -c 'dump gather; exit 7'`)
	assert.Contains(t, gapSources(finish(t, 124, withDriver(t)+`hangwatch $SOON --gpu-dump --json r subject nap`).report("r")), "gpu_dump")
}

func TestGPUDumpsInTheUsersOwnPlaceAreKept(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, withDriver(t)+`export CUDA_COREDUMP_FILE='./my [dumps]/core.%p'; mkdir 'my [dumps]'
		hangwatch --gpu-dump bash -c 'dump gather'; echo "fault $?"
		hangwatch --gpu-dump bash -c 'dump streams'; echo "old fault, new dump with none $?"
		hangwatch $SOON --gpu-dump --json r bash -c 'listen; ready; asked; dump straggler; asked' >/dev/null
		hangwatch show --json all my*/core.* >/dev/null`)
	assert.Equal(t, "fault 1\nold fault, new dump with none 0\n", j.read("stdout"))
	assert.Equal(t, []string{"reduce_tiles<int>"}, kernelNames(j.report("r")))
	assert.ElementsMatch(t, []string{"gather", "poll", "poll", "reduce_tiles<int>"}, kernelNames(j.report("all")))
}

func TestCancelEndsTheWaitForAGPUDump(t *testing.T) {
	t.Parallel()
	j := start(t, withDriver(t)+`exec hangwatch $SOON --gpu-dump --json r bash -c '
		listen; ready; asked; : >"${CUDA_COREDUMP_FILE/\%p/$$}"; echo begun >driver; asked'`)
	r := j.await("driver", "begun").signal(unix.SIGTERM).ends(124).report("r")
	assert.NotEmpty(t, functions(r))
	assert.Contains(t, gapSources(r), "gpu_dump")
	assert.Empty(t, j.living())
}

func TestShowRefusesWhatIsNoWholeGPUDump(t *testing.T) {
	cases(t, map[string][2]string{
		"cut":           {"head -c 99999 core >part; hangwatch show part", "part: the GPU core dump is cut short"},
		"a program":     {"hangwatch show /bin/sh", "but no CUDA GPU core dump"},
		"a pipe":        {"cat core | hangwatch show -", "cannot be read from a pipe"},
		"with a report": {"echo '{}' >r; hangwatch show core r", "r: it is no GPU core dump"},
	}, func(t *testing.T, c [2]string) {
		assert.Contains(t, finish(t, 125, withDriver(t)+"CUDA_COREDUMP_FILE=core dump idle; "+c[0]).read("stderr"), c[1])
	})
}

func TestGPUFaultJustBeforeTheExitFailsTheRun(t *testing.T) {
	cases(t, map[string]string{"return from main": "return", "exit": "exit"}, func(t *testing.T, way string) {
		program := testprog.Shared(t, "testdata/late_fault.c")
		j := finish(t, 1, withDriver(t)+`zcat "$RECORDED/gather.core.gz" >fault.core; : >no-log
			hangwatch --gpu-dump --kmsg no-log `+program+" "+way)
		assert.Contains(t, j.read("stderr"), "kernel gather faulted")
	})
}
