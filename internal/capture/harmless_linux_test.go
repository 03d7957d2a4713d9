package capture

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

func takeOne(t *testing.T, pid int, opts Options) report.Process {
	modules := module.NewSet()
	defer modules.Close()
	return Take(t.Context(), modules, procpoll.Tree{Root: pid}.TakeRoot(), opts).Processes[0]
}

func awaitState(t *testing.T, pid int, state byte) {
	testprog.Until(t, fmt.Sprintf("its state is %c", state), func() bool { return procfile.ReadStatus(procfile.Dir(pid)).State == state })
}

// startSpinner returns a child whose first thread spins, once its other thread sleeps.
func startSpinner(t *testing.T, args ...string) int {
	pid := testprog.Start(t, append([]string{testprog.Shared(t, "testdata/awkward.c")}, args...)...)
	testprog.Until(t, "it spins", func() bool {
		threads := procpoll.Tree{Root: pid}.TakeRoot().Processes[0].Threads
		return len(threads) == 2 && threads[0].CPU > 20*time.Millisecond && threads[1].State == 'S'
	})
	return pid
}

func TestPendingTimers(t *testing.T) {
	t.Parallel()
	exe := testprog.Build(t, "testdata/timers.c")
	object, err := shim.Install()
	require.NoError(t, err)
	preloaded, _ := shim.Mark(shim.Preload(os.Environ(), object), shim.NewID())
	start := func(environ []string, how string) (pid int) {
		cmd := exec.Command(exe, how)
		cmd.Env, cmd.SysProcAttr = environ, &unix.SysProcAttr{Setpgid: true}
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL), cmd.Wait() })
		_, err = fmt.Fscan(out, &pid)
		require.NoError(t, err)
		return pid
	}
	cases := map[string]bool{"none": false, "alarm": true, "cancelled": false, "interval": true, "profiling": false, "before-exec": true, "in-parent": false}
	if _, err := os.Stat("/proc/self/timers"); err == nil {
		cases["posix"] = true
	}
	for how, want := range cases {
		assert.Equal(t, want, takeOne(t, start(preloaded, how), Options{Mode: Unnoticed}).TimerPending, how)
	}
	assert.False(t, takeOne(t, start(preloaded, "alarm"), Options{Mode: Gentle}).TimerPending, "it can only kill")
	assert.True(t, takeOne(t, start(nil, "none"), Options{Mode: Unnoticed}).TimerPending, "with no shim, it could have set one")
	assert.False(t, takeOne(t, startSpinner(t), Options{Mode: Unnoticed}).TimerPending, "it has no function for that")
}

// Nothing waits for the child here, but a wait could begin while it is held.
func TestCallersChildIsNeverTraced(t *testing.T) {
	t.Parallel()
	pid := startSpinner(t)
	assert.Equal(t, RouteProc, takeOne(t, pid, Options{Mode: Gentle, CallerWaits: true}).Threads[0].CapturedBy)
	awaitState(t, pid, 'R')
}

func TestCallersChildIsNotStoppedInEpoll(t *testing.T) {
	t.Parallel()
	pid := startSpinner(t, "spin-beside-epoll")
	p := takeOne(t, pid, Options{Mode: Gentle, CallerWaits: true})
	assert.Contains(t, p.Threads[0].StackError, "epoll_wait")
	assert.Equal(t, p.Threads[1].Syscall, procpoll.Tree{Root: pid}.TakeRoot().Processes[0].Threads[1].Syscall.Name)
}

func TestStuckStepHoldsNothingUp(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*target, context.Context, []*thread, visit){"stop": (*target).byStop, "ptrace": (*target).byPtrace} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pid := startSpinner(t)
			targets, _ := newTargets(procpoll.Tree{Root: pid}.TakeRoot(), &Options{Mode: Final})
			held := make(chan int)
			go hold(targets[0], t.Context(), []*thread{&targets[0].threads[0]}, func(_ string, threads map[*thread]unwind.Regs) {
				held <- len(threads)
				<-t.Context().Done()
			})
			require.Equal(t, 1, <-held)
			other := takeOne(t, testprog.Start(t, "sleep", "1000"), Options{Mode: Final})
			assert.NotEmpty(t, other.Threads)
			release := stopFor(other.PID, time.Hour)
			awaitState(t, other.PID, 'T')
			release()
			awaitState(t, pid, 'R')
		})
	}
}

func TestProcessGoesOnWhenNobodyNeedsItStopped(t *testing.T) {
	t.Parallel()
	pid := testprog.Start(t, "sleep", "1000")
	first, second := stopFor(pid, time.Hour), stopFor(pid, time.Hour)
	awaitState(t, pid, 'T')
	first()
	assert.EqualValues(t, 'T', procfile.ReadStatus(procfile.Dir(pid)).State)
	second()
	awaitState(t, pid, 'S')

	require.NoError(t, unix.Kill(pid, unix.SIGSTOP))
	awaitState(t, pid, 'T')
	stopFor(pid, time.Hour)()
	assert.EqualValues(t, 'T', procfile.ReadStatus(procfile.Dir(pid)).State, "someone else stopped it")
}
