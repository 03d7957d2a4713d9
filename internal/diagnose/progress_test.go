package diagnose

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func onATimer(tid int, function string) report.Thread {
	return report.Thread{
		TID: tid, State: "S", Syscall: "clock_nanosleep", Frames: stack("libc.so.6", "nanosleep", function),
		Wait: &report.Wait{Kind: report.WaitSleep, Timed: true, Length: 0.2}, Activity: report.Activity{Window: 8, Wakeups: 40},
	}
}

func TestWhoseLinesAreProgress(t *testing.T) {
	spinner, sleeper, logger := running(10, stack("libm.so.6", "sin", "solve")), onATimer(10, "step"), onATimer(11, "log_stats")
	for name, c := range map[string]struct {
		main    report.Thread
		writers []int
		trend   report.Trend
		slow    bool
	}{
		"a logger's gauges":            {spinner, []int{11}, report.TrendWandering, false},
		"a logger's own count":         {spinner, []int{11}, report.TrendCounting, false},
		"a logger's new words":         {spinner, []int{11}, "", false},
		"a logger's rising number":     {spinner, []int{11}, report.TrendRising, true},
		"a worker's gauges":            {spinner, []int{10}, report.TrendWandering, true},
		"gauges from somebody":         {spinner, nil, report.TrendWandering, false},
		"new words from somebody":      {spinner, nil, "", true},
		"the main loop's count":        {sleeper, []int{10}, report.TrendCounting, true},
		"the main loop's gauges":       {sleeper, []int{10}, report.TrendWandering, false},
		"a logger beside a poll loop":  {sleeper, []int{11}, report.TrendCounting, false},
		"a logger beside a busy write": {spinner, []int{10, 11}, "", true},
	} {
		for _, inOutput := range []bool{true, false} {
			r := timedOut(c.main, logger)
			r.Progress = report.Progress{Writers: c.writers, Signs: []report.Sign{{Text: "writing log", PID: 10, Trend: c.trend}}}
			if inOutput {
				r.Progress = report.Progress{Writers: c.writers, News: []report.Seconds{59.5, 59.7, 59.9}, Trend: c.trend}
			}
			Report(r)
			assert.Equal(t, c.slow, r.Verdict.Kind == report.Slow, name)
			assert.Equal(t, []int{10}, r.Verdict.Culprits, name)
		}
	}
}

func TestGaugesFromThreadsThatHaveEndedAreNoProgress(t *testing.T) {
	waiter := report.Thread{
		TID: 10, State: "S", Syscall: "futex", Frames: stack("libc.so.6", "futex", "await"),
		Wait: &report.Wait{Kind: report.WaitEvent}, Activity: report.Activity{Window: 8, Still: 8},
	}
	r := timedOut(waiter)
	r.Processes[0].HandlesSignals = true
	r.Progress = report.Progress{News: []report.Seconds{59.5, 59.7, 59.9}, Trend: report.TrendWandering}
	Report(r)
	assert.Equal(t, report.Blocked, r.Verdict.Kind)
}

func TestResultsThatKeepComingAreProgress(t *testing.T) {
	waiter := report.Thread{
		TID: 10, State: "S", Syscall: "futex", Frames: stack("libc.so.6", "futex", "gather"),
		Wait: &report.Wait{Kind: report.WaitFuture}, Activity: report.Activity{Window: 8, Wakeups: 40},
	}
	r := timedOut(waiter, onATimer(11, "work"))
	Report(r)
	assert.Equal(t, report.Slow, r.Verdict.Kind)

	r.Processes[0].Threads[0].Wait.Timed = true
	Report(r)
	assert.NotEqual(t, report.Slow, r.Verdict.Kind, "it may only be timing out")
}
