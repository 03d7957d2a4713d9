package diagnose

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

const ownGPU, otherGPU = "0000:4b:00.0", "0000:c1:00.0"

func stuckKernel(records ...report.KernelRecord) *report.Report {
	r := timedOut(running(10, stack("libamdhip64.so.7", "hipStreamSynchronize", "test_add")))
	r.KernelLog.Records = records
	r.GPU = &report.GPU{
		Devices: []report.Device{{Address: ownGPU, Used: true}, {Address: otherGPU}},
		Kernels: []report.Kernel{{Name: "add", PID: 10, SeenBy: report.SeenInQueue, Device: ownGPU}},
		Queues:  []report.Queue{{PID: 10, Pending: 1, Watched: 8, Still: 8, Head: &report.Packet{Kind: report.PacketLaunch, Kernel: "add"}}},
	}
	return r
}

func TestRecordsBesideAStuckKernel(t *testing.T) {
	firmware := report.KernelRecord{Class: "firmware", Blame: report.BlameMachine, Device: ownGPU}
	ecc := report.KernelRecord{Class: "ras", Blame: report.BlameMachine, Device: ownGPU}
	eccElsewhere := report.KernelRecord{Class: "ras", Blame: report.BlameMachine, Device: otherGPU}
	faultInContainer := report.KernelRecord{Class: "page-fault", Blame: report.BlameProgram, Device: ownGPU, PID: 482113, Process: "test"}
	othersReset := report.KernelRecord{Class: "reset", Blame: report.BlameProgram, Device: ownGPU, PID: 7012, Process: "trainer", Job: "other"}
	for name, c := range map[string]struct {
		records []report.KernelRecord
		want    report.Blame
	}{
		"none":                         {nil, report.BlameProgram},
		"its fault, then the firmware": {[]report.KernelRecord{faultInContainer, firmware}, report.BlameProgram},
		"the firmware, then its fault": {[]report.KernelRecord{firmware, faultInContainer}, report.BlameMachine},
		"its fault, and ECC":           {[]report.KernelRecord{faultInContainer, ecc}, report.BlameMachine},
		"ECC on another GPU":           {[]report.KernelRecord{eccElsewhere}, report.BlameProgram},
		"another job's queue reset":    {[]report.KernelRecord{othersReset}, report.BlameProgram},
	} {
		r := stuckKernel(c.records...)
		Report(r)
		assert.Equal(t, report.GPUWait, r.Verdict.Kind, name)
		assert.Equal(t, c.want, r.Verdict.Blame, name)
	}
}

func TestANeighboursXidDoesNotExplainAWait(t *testing.T) {
	for name, record := range map[string]report.KernelRecord{
		"ended since":   {PID: 77, Process: "other_test"},
		"with no pid":   {},
		"with our name": {PID: 77, Process: "test"},
		"known":         {PID: 77, Process: "test", Job: "other"},
	} {
		record.Class, record.Blame, record.Message = "xid", report.BlameProgram, "NVRM: Xid"
		r := stuckKernel(record)
		r.Processes[0].Threads[0].Name = "test"
		Report(r)
		assert.Equal(t, []any{report.BlameProgram, adviceKernel}, []any{r.Verdict.Blame, r.Verdict.Advice}, name)
		assert.NotContains(t, r.Text(), "kernel log, during the run:", name)
	}
}

func TestWhereAKernelsThreadsStand(t *testing.T) {
	at := func(count int, function string, line int) report.WaveStack {
		return report.WaveStack{Count: count, Frames: []report.Frame{{Function: function, File: "a.cu", Line: line}}}
	}
	for want, stacks := range map[string][]report.WaveStack{
		"1 of its 8 waves is in lags (a.cu:2)":   {at(7, "add", 9), at(1, "lags", 2)},
		"its 2 waves are in code without a name": {at(2, "", 0)},
		"the GPU has not finished add":           {at(2, "add", 0)},
	} {
		r := stuckKernel()
		r.GPU.Kernels[0].SeenBy, r.GPU.Kernels[0].Stacks = "cuda-gdb", stacks
		Report(r)
		assert.Equal(t, want, r.Verdict.Notes[len(r.Verdict.Notes)-1])
		assert.NotContains(t, r.Text(), "  .\n")
	}
}

func TestAGlimpseOfAKernelBlamesNobody(t *testing.T) {
	r := stuckKernel()
	r.GPU.Queues[0].Watched, r.GPU.Queues[0].Still = 0.1, 0.1
	Report(r)
	assert.Equal(t, report.BlameUnknown, r.Verdict.Blame)
	assert.Contains(t, r.Verdict.Notes, "the GPU has not finished add")
}

func TestPollingAnIdleGPUDoesNotBlameTheMachine(t *testing.T) {
	poller := running(10, stack("libcuda.so.1", "cuStreamQuery", "serve"))
	poller.Activity.GPUQuery = "cuStreamQuery"
	r := timedOut(poller)
	r.GPU = &report.GPU{Devices: []report.Device{{Address: ownGPU, Used: true, BusyPercent: new(int)}}}
	Report(r)
	assert.Equal(t, report.GPUWait, r.Verdict.Kind)
	assert.Equal(t, report.BlameUnknown, r.Verdict.Blame)
}

func TestBygoneRecordsStayOutOfTheText(t *testing.T) {
	r := stuckKernel(
		report.KernelRecord{Class: "xid", Message: "bygone fault", BeforeStart: true, Blame: report.BlameProgram, Job: "other"},
		report.KernelRecord{Class: "ring-timeout", Message: "bygone recovery", BeforeStart: true, Harmless: true},
		report.KernelRecord{Class: "ras", Message: "bygone elsewhere", BeforeStart: true, Blame: report.BlameMachine, Device: otherGPU},
		report.KernelRecord{Class: "firmware", Message: "never cleared", BeforeStart: true, Blame: report.BlameMachine, Device: ownGPU},
	)
	Report(r)
	assert.NotContains(t, r.Text(), "bygone")
	assert.Contains(t, r.Text(), "never cleared")
	assert.Len(t, r.KernelLog.Records, 4)
}

func TestRanksInCollectiveKernels(t *testing.T) {
	for second, want := range map[string]string{
		"ncclDevKernel_Broadcast_RING_LL":         "different collectives: rank 0 in ncclDevKernel_AllReduce_Sum_f32_RING_LL; rank 1 in ncclDevKernel_Broadcast",
		"ncclDevKernel_AllReduce_Sum_f32_RING_LL": "ranks 0-1: the GPU has not finished ncclDevKernel_AllReduce",
	} {
		r := timedOut()
		r.Processes, r.GPU = nil, &report.GPU{}
		for rank, kernel := range []string{"ncclDevKernel_AllReduce_Sum_f32_RING_LL", second} {
			waiter := running(10+rank, stack("libcuda.so.1", "cuStreamSynchronize", "step"))
			r.Processes = append(r.Processes, report.Process{PID: 10 + rank, Rank: &rank, Argv: []string{"train"}, Threads: []report.Thread{waiter}})
			r.GPU.Kernels = append(r.GPU.Kernels, report.Kernel{Name: kernel, PID: 10 + rank, SeenBy: report.SeenInDump})
		}
		Report(r)
		assert.Contains(t, strings.Join(r.Verdict.Notes, "\n"), want)
	}
}
