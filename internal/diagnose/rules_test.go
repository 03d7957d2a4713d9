package diagnose

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// These tests compose the evidence that no real program here can give: GPUs, and many machines.

func stack(library, call, user string) []report.Frame {
	return []report.Frame{{Module: "/opt/lib/" + library, Function: call}, {Module: "/ci/test", Function: user, File: "test.c", Line: 7, User: true}}
}

func running(tid int, frames []report.Frame) report.Thread {
	return report.Thread{TID: tid, Name: "test", State: "R", Syscall: "running", Frames: frames, Activity: report.Activity{Window: 1, Load: 1}}
}

func timedOut(threads ...report.Thread) *report.Report {
	return &report.Report{
		PID: 10, Outcome: report.OutcomeTimeout, ExitCode: 124, Elapsed: 60, KernelLog: report.KernelLog{Readable: true},
		Limit: &report.Limit{Flag: "--timeout", Seconds: 60}, Processes: []report.Process{{PID: 10, Argv: []string{"test"}, Threads: threads}},
	}
}

func TestWhoIsToBlameForAGPUWait(t *testing.T) {
	const ours, theirs = "0000:4b:00.0", "0000:c1:00.0"
	firmware := report.KernelRecord{Class: "firmware", Blame: report.BlameMachine, Device: ours}
	fault := report.KernelRecord{Class: "page-fault", Blame: report.BlameProgram, Device: ours}
	with := func(r report.KernelRecord, change func(*report.KernelRecord)) []report.KernelRecord {
		change(&r)
		return []report.KernelRecord{r}
	}
	for _, c := range []struct {
		name    string
		records []report.KernelRecord
		busy    *int
		want    report.Blame
	}{
		{"no evidence", nil, nil, report.BlameUnknown},
		{"busy and a clean log", nil, new(100), report.BlameProgram},
		{"idle", nil, new(0), report.BlameMachine},
		{"firmware during the run", []report.KernelRecord{firmware}, new(100), report.BlameMachine},
		{"firmware before", with(firmware, func(r *report.KernelRecord) { r.BeforeStart = true }), new(100), report.BlameMachine},
		{"cleared by a reset", with(firmware, func(r *report.KernelRecord) { r.BeforeStart, r.Cleared = true, true }), nil, report.BlameUnknown},
		{"on another device", with(firmware, func(r *report.KernelRecord) { r.BeforeStart, r.Device = true, theirs }), nil, report.BlameUnknown},
		{"harmless", with(firmware, func(r *report.KernelRecord) { r.Harmless = true }), nil, report.BlameUnknown},
		{"our fault, then its results", append(with(fault, func(r *report.KernelRecord) { r.Job = "ours" }), firmware), nil, report.BlameProgram},
		{"another job's fault", with(fault, func(r *report.KernelRecord) { r.Job = "other" }), nil, report.BlameUnknown},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := timedOut(running(10, stack("libamdhip64.so.7", "hipStreamSynchronize", "test_add")))
			r.KernelLog.Records = c.records
			r.GPU = &report.GPU{Devices: []report.Device{{Address: ours, Used: true, BusyPercent: c.busy}, {Address: theirs}}}
			Report(r)
			assert.Equal(t, report.GPUWait, r.Verdict.Kind)
			assert.Equal(t, c.want, r.Verdict.Blame)
			assert.Contains(t, r.Verdict.Summary, "test_add")
		})
	}
}

func TestFaultsExplainAFailure(t *testing.T) {
	for class, want := range map[string]report.Kind{
		"gpu-memory-fault": report.GPUFault, "gpu-hang": report.GPUFault, "gpu-oom": report.OOM, "collective-timeout": report.GPUWait,
	} {
		r := &report.Report{Outcome: report.OutcomeExited, ExitCode: 1, Faults: []report.Fault{{Class: class, At: 5}}}
		r.Progress.LastOutput = 6
		Report(r)
		assert.Equal(t, want, r.Verdict.Kind, class)

		r.Progress.LastOutput = 600
		Report(r)
		assert.Equal(t, report.Unknown, r.Verdict.Kind, "%s long before the end", class)

		r.ExitCode, r.Verdict = 0, nil
		Report(r)
		assert.Nil(t, r.Verdict, "%s in a run that passed", class)
	}
}

func TestSlowNeedsFreshNews(t *testing.T) {
	for _, c := range []struct {
		news []report.Seconds
		want report.Kind
	}{
		{[]report.Seconds{31, 41, 51}, report.Slow},
		{[]report.Seconds{59.7, 59.8, 59.9}, report.Slow},
		{[]report.Seconds{49.8, 49.9, 50}, report.Spin},
		{[]report.Seconds{0, 49.9, 50}, report.Spin},
		{[]report.Seconds{59.9}, report.Spin},
	} {
		r := timedOut(running(10, stack("libm.so.6", "sin", "solve")))
		r.Progress.News = c.news
		Report(r)
		assert.Equal(t, c.want, r.Verdict.Kind, "%v", c.news)
	}
}

func TestNewsDoesNotMakeEveryHangSlow(t *testing.T) {
	news := []report.Seconds{31, 41, 51}
	parked := report.Thread{TID: 10, State: "S", Syscall: "pause", Wait: &report.Wait{Kind: report.WaitSignal}, Activity: report.Activity{Window: 8, Still: 8}}
	r := timedOut(parked)
	r.Progress.News = news
	Report(r)
	assert.Equal(t, report.Blocked, r.Verdict.Kind, "nothing can wake it")

	r = timedOut(running(10, stack("libm.so.6", "sin", "solve")))
	r.Progress.News, r.Limit = news, &report.Limit{Flag: "--test-timeout", Seconds: 9}
	Report(r)
	assert.Equal(t, report.Spin, r.Verdict.Kind, "the news is of earlier tests")
}

// A real loop is caught at any of these moments, by chance.
func TestShellLoopIsBlamedAndNotItsLatestChild(t *testing.T) {
	nap := func(length report.Seconds) []report.Thread {
		return []report.Thread{{TID: 11, State: "S", Syscall: "nanosleep", Wait: &report.Wait{Kind: report.WaitSleep, Timed: true, Length: length}}}
	}
	for moment, c := range map[string]struct {
		child   []report.Thread
		culprit int
	}{
		"the child sleeps":     {nap(0.1), 10},
		"the child starts":     {[]report.Thread{{TID: 11, State: "R"}}, 10},
		"the child has exited": {nil, 10},
		"a last, long sleep":   {nap(1000), 11},
	} {
		wait := &report.Wait{Kind: report.WaitChild, Processes: []int{11}}
		r := timedOut(report.Thread{TID: 10, State: "S", Syscall: "wait4", Wait: wait, Activity: report.Activity{Window: 1, Wakeups: 10}})
		r.Processes = append(r.Processes, report.Process{PID: 11, PPID: 10, Age: 0.05, Threads: c.child})
		Report(r)
		assert.Equal(t, []int{c.culprit}, r.Verdict.Culprits, moment)
		assert.Equal(t, c.culprit == 10, r.Verdict.Kind == report.Spin, moment)
	}
}

func TestTestOnStack(t *testing.T) {
	python := func(function, file string) report.Frame {
		return report.Frame{Language: "python", Function: function, File: file}
	}
	for want, frames := range map[string][]report.Frame{
		"TestCopy":                      {{Function: "example.com/a.b/gpu.TestCopy.func2"}, {Function: "testing.tRunner"}},
		"Stream.Waits_Twice":            {{Function: "(anonymous namespace)::Stream_Waits_Twice_Test::TestBody"}},
		"test_gpu.py::TestAdd::test_up": {python("test_helper", "/h.py"), python("TestAdd.test_up", "/ci/test_gpu.py"), python("pytest_pyfunc_call", "/p.py")},
		"":                              {python("test_main", "/ci/script.py")},
	} {
		assert.Equal(t, want, testOnStack(frames))
	}
}

func TestFingerprintIgnoresIDsAndAddresses(t *testing.T) {
	fingerprint := func(tid int, function string) string {
		r := timedOut(running(tid, stack("libm.so.6", "sin", function)))
		r.Processes[0].Threads[0].Frames[1].PC = report.Address(tid)
		Report(r)
		return Fingerprint(r)
	}
	assert.Equal(t, fingerprint(11, "solve"), fingerprint(12, "solve"))
	assert.NotEqual(t, fingerprint(11, "solve"), fingerprint(11, "mesh"))
	assert.Empty(t, Fingerprint(&report.Report{Outcome: report.OutcomeExited}))
}

// Whatever the waits, a verdict comes, can be drawn, and proves only threads that none outside their set can wake.
func TestAnyWaitGraph(t *testing.T) {
	kinds := []report.WaitKind{
		report.WaitLock, report.WaitLock, report.WaitJoin, report.WaitEvent, report.WaitChild, report.WaitPipeRead, report.WaitGIL, report.WaitSleep, report.WaitPoll,
	}
	chance := rand.New(rand.NewPCG(1, 2))
	pid := func() int { return []int{10, 13, 16, 99}[chance.IntN(4)] }
	for range testprog.Rounds(20000) {
		r := timedOut()
		r.Processes = nil
		byTID := map[int]report.Thread{}
		for _, first := range []int{10, 13, 16} {
			p := report.Process{PID: first, PPID: pid()}
			for tid, end := first, first+chance.IntN(4); tid < end; tid++ {
				thread := running(tid, stack("libc.so.6", "wait", fmt.Sprint("f", tid%4)))
				if thread.State = string("SSSSSSRDTZ"[chance.IntN(10)]); thread.State == "S" {
					wait := report.Wait{Kind: kinds[chance.IntN(len(kinds))], Confirmed: true, Timed: chance.IntN(5) == 0}
					if wait.Kind == report.WaitChild || wait.Kind == report.WaitPipeRead || wait.Kind == report.WaitPoll {
						wait.Processes = []int{pid(), pid()}[:chance.IntN(3)]
					} else if chance.IntN(3) > 0 && wait.Kind != report.WaitEvent && wait.Kind != report.WaitSleep {
						wait.Holder = 10 + chance.IntN(10)
					}
					thread.Activity, thread.Wait = report.Activity{Window: 1, Still: 1}, &wait
				}
				p.Threads, byTID[tid] = append(p.Threads, thread), thread
			}
			r.Processes = append(r.Processes, p)
		}
		Report(r)
		require.NotEmpty(t, r.Text())
		if r.Verdict.Kind != report.Deadlock || r.Verdict.Certainty != report.Proven {
			continue
		}
		for _, tid := range r.Verdict.Culprits {
			wait := byTID[tid].Wait
			require.True(t, wait != nil && (!wait.Timed || wait.Kind == report.WaitGIL), "tid %d can go on", tid)
			require.True(t, wait.Holder == 0 || slices.Contains(r.Verdict.Culprits, wait.Holder), "tid %d is in no cycle", tid)
		}
	}
}

// Each thread waits for the next one's lock, which makes the longest chain that there can be.
func BenchmarkDiagnosis(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size, "-threads"), func(b *testing.B) {
			r, waiting := timedOut(), stack("libc.so.6", "pthread_mutex_lock", "step")
			for tid := 10; tid < 10+size; tid++ {
				wait := &report.Wait{Kind: report.WaitLock, Holder: tid + 1, Confirmed: true}
				r.Processes[0].Threads = append(r.Processes[0].Threads, report.Thread{TID: tid, State: "S", Frames: waiting, Wait: wait})
			}
			r.Processes[0].Threads = append(r.Processes[0].Threads, running(10+size, stack("libm.so.6", "sin", "solve")))
			for b.Loop() {
				Report(r)
			}
		})
	}
}

func TestHeartbeatAtTheLimitIsNoTightLoop(t *testing.T) {
	assert.False(t, loopsTightly(report.Activity{Wakeups: 21, Window: 0.103}), "a period of 5 ms")
	assert.True(t, loopsTightly(report.Activity{Wakeups: 50, Window: 0.103}))
}
