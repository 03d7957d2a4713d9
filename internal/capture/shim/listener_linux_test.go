package shim

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// A shell has the shim loaded. It runs one script, waits for its input to end, and runs another.
type shell struct {
	*exec.Cmd
	listener *Listener
	in       io.WriteCloser
}

func startShell(t *testing.T, first, then string) shell {
	t.Helper()
	path, err := Install()
	require.NoError(t, err)
	id := NewID()
	s := shell{Cmd: exec.Command(testprog.Tool(t, "dash"), "-c", first+"\necho ready; read line\n"+then)}
	s.listener, err = Listen(id)
	require.NoError(t, err)
	t.Cleanup(s.listener.Close)
	s.Dir = t.TempDir()
	s.Env, _ = Mark(Preload(os.Environ(), path), id)
	s.in, err = s.StdinPipe()
	require.NoError(t, err)
	out, err := s.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, s.Start())
	t.Cleanup(func() {
		_ = s.Process.Kill()
		_ = s.Wait()
	})
	_, err = bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)
	return s
}

func (s shell) status() procfile.Status {
	return procfile.ReadStatus("/proc/" + strconv.Itoa(s.Process.Pid))
}

func (s shell) finish(t *testing.T) syscall.WaitStatus {
	require.NoError(t, s.in.Close())
	_ = s.Wait()
	return s.ProcessState.Sys().(syscall.WaitStatus)
}

func TestAskedThreadAnswersAndGoesOn(t *testing.T) {
	s := startShell(t, "", "exit 7")
	pid := s.Process.Pid
	require.True(t, Answers(s.status()))
	ctx, cancel := context.WithTimeout(t.Context(), testprog.Patience)
	defer cancel()

	dump := s.listener.Ask(ctx, pid, map[int]int{pid: pid}, Backtrace|Maps)
	require.Contains(t, dump.Threads, pid)
	assert.NotEmpty(t, dump.Threads[pid].Registers)
	assert.Greater(t, len(dump.Threads[pid].Backtrace), 3)
	assert.Contains(t, string(dump.Maps), "dash")
	assert.NotEmpty(t, dump.BuildIDs)

	s.listener.Release(pid, pid)
	assert.Equal(t, 7, s.finish(t).ExitStatus())
}

func TestHoldsOnlyWhileTheProgramLeavesTheAlarmAlone(t *testing.T) {
	for script, want := range map[string]bool{"": true, "trap : ALRM": false, "trap '' ALRM": false, "trap : ALRM; trap - ALRM": true} {
		assert.Equal(t, want, Holds(startShell(t, script, "").status()), script)
	}
	assert.False(t, Holds(procfile.ReadStatus("/proc/self")), "Go catches every signal")
}

func TestAskGivesUpOnAStoppedThread(t *testing.T) {
	s := startShell(t, "", "")
	pid := s.Process.Pid
	require.NoError(t, s.Process.Signal(syscall.SIGSTOP))
	testprog.Until(t, "it stops", func() bool { return s.status().State == 'T' })
	assert.False(t, Answers(s.status()))
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.Empty(t, s.listener.Ask(ctx, pid, map[int]int{pid: pid}, 0).Threads)
}

func TestCrashWaitsForItsRelease(t *testing.T) {
	s := startShell(t, "", "")
	require.NoError(t, s.Process.Signal(syscall.SIGBUS))
	select {
	case crash := <-s.listener.Crashes():
		assert.Equal(t, s.Process.Pid, crash.PID)
		assert.EqualValues(t, syscall.SIGBUS, crash.Fault.Signal)
		assert.NotEmpty(t, crash.Registers)
		s.listener.Release(crash.PID, crash.InnerTID)
	case <-time.After(testprog.Patience):
		t.Fatal("no crash was announced")
	}
	assert.Equal(t, syscall.SIGBUS, s.finish(t).Signal())
}

func TestCrashIsNotHeldOnceNobodyAttends(t *testing.T) {
	s := startShell(t, "", "kill -SEGV $$")
	s.listener.StopHoldingCrashes()
	assert.Equal(t, syscall.SIGSEGV, s.finish(t).Signal())
	assert.Empty(t, s.listener.Crashes())
}

func TestCrashAfterTheWatcherHasGone(t *testing.T) {
	defer goleak.VerifyNone(t)
	s := startShell(t, "", "kill -SEGV $$")
	s.listener.Close()
	assert.Equal(t, syscall.SIGSEGV, s.finish(t).Signal())
}
