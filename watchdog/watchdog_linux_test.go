package watchdog

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// soon is a limit that counts from the moment at which testdata/parked.c is ready.
var soon = Config{TestTimeout: 150 * time.Millisecond}

func parked(t *testing.T) string { return testprog.Shared(t, "testdata/parked.c") }

func shell(script string, args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", script}, args...)...)
}

func hangOf(t *testing.T, err error) *report.Report {
	t.Helper()
	var hang *HangError
	require.ErrorAs(t, err, &hang)
	return hang.Report
}

func functions(r *report.Report) (names []string) {
	for _, p := range r.Processes {
		for _, t := range p.Threads {
			for _, f := range t.Frames {
				names = append(names, f.Function)
			}
		}
	}
	return names
}

func alive(pid int) bool {
	stat, exists := procfile.ReadStat(pid)
	return exists && stat.State != 'Z'
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// on returns a writer that calls f when it is given the text.
func on(text string, f func()) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if bytes.Contains(p, []byte(text)) {
			f()
		}
		return len(p), nil
	})
}

func TestHangError(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(parked(t), "spin")
	err := Run(t.Context(), cmd, soon)
	r := hangOf(t, err)
	assert.Equal(t, r.Text(), err.Error())
	assert.Equal(t, "Parked.Ready", r.Test)
	assert.Contains(t, functions(r), "park")
	require.NotNil(t, cmd.ProcessState, "the command is reaped")
	assert.Equal(t, syscall.SIGTERM, cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
}

func TestOtherErrorsAreThoseOfCmdRun(t *testing.T) {
	t.Parallel()
	for _, command := range []func() *exec.Cmd{
		func() *exec.Cmd { return shell("true") },
		func() *exec.Cmd { return shell("exit 3") },
		func() *exec.Cmd { return shell("kill -KILL $$") },
		func() *exec.Cmd { return exec.Command("no-such-program") },
		func() *exec.Cmd { return exec.Command("/") },
		func() *exec.Cmd { return &exec.Cmd{} },
		func() *exec.Cmd { return &exec.Cmd{Path: "/bin/sh", Dir: "/nowhere"} },
		func() *exec.Cmd {
			cmd := shell("echo")
			cmd.Stdout = writerFunc(func([]byte) (int, error) { return 0, io.ErrShortBuffer })
			return cmd
		},
	} {
		want, got := command().Run(), Run(t.Context(), command(), Config{Timeout: time.Hour})
		if assert.IsType(t, want, got, "%v", command()) && want != nil {
			assert.EqualError(t, got, want.Error())
		}
	}
}

func TestBadConfigStartsNothing(t *testing.T) {
	t.Parallel()
	for _, cfg := range []Config{{Timeout: -1}, {Capture: "gdb"}, {Capture: "shim", NoShim: true}} {
		cmd := shell("true")
		require.Error(t, Run(t.Context(), cmd, cfg))
		assert.Nil(t, cmd.Process)
	}
}

func TestFieldsOfTheCmdAreHonoured(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	extra, err := os.Create(filepath.Join(dir, "extra"))
	require.NoError(t, err)
	defer extra.Close()
	var stdout, stderr bytes.Buffer
	cmd := shell(`cat; echo "$WORD $HOME" >&2; echo third >&3; cat extra; test $(cut -d' ' -f6 /proc/$$/stat) = $$`)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = dir, []string{"WORD=mine"}, []*os.File{extra}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("typed\n"), &stdout, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}

	require.NoError(t, Run(t.Context(), cmd, Config{}))
	assert.Equal(t, "typed\nthird\n", stdout.String())
	assert.Equal(t, "mine \n", stderr.String())
	assert.Equal(t, []string{"WORD=mine"}, cmd.Env)
	assert.Equal(t, &syscall.SysProcAttr{Setsid: true}, cmd.SysProcAttr)
	assert.Same(t, &stdout, cmd.Stdout)
}

func TestOneWriterForBothStreams(t *testing.T) {
	t.Parallel()
	var both bytes.Buffer
	cmd := shell("for i in $(seq 200); do echo o; echo e >&2; done")
	cmd.Stdout, cmd.Stderr = &both, &both
	require.NoError(t, Run(t.Context(), cmd, Config{}))
	assert.Equal(t, strings.Repeat("o\ne\n", 200), both.String())
}

func TestPipes(t *testing.T) {
	t.Parallel()
	cmd := shell("read word; yes $word | head -c 300000")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	_, err = io.WriteString(stdin, "ab\n")
	require.NoError(t, err)
	read := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(stdout)
		read <- text
	}()
	require.NoError(t, Run(t.Context(), cmd, Config{}))
	assert.Len(t, <-read, 300000)
}

func TestPipeKeepsItsLastBytesForALateReader(t *testing.T) {
	t.Parallel()
	cmd := shell("echo last; exec >&-; echo closed >&2")
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	read := make(chan []byte, 1)
	cmd.Stderr = on("closed", func() {
		time.AfterFunc(50*time.Millisecond, func() { // the reader's lateness is what is tested
			text, _ := io.ReadAll(stdout)
			read <- text
		})
	})
	require.NoError(t, Run(t.Context(), cmd, Config{}))
	assert.Equal(t, "last\n", string(<-read))
}

func TestWaitDelayEndsTheWaitForADaemonsOutput(t *testing.T) {
	t.Parallel()
	var stdout bytes.Buffer
	cmd := shell("sleep 99 & printf $!")
	cmd.Stdout, cmd.WaitDelay = &stdout, time.Millisecond
	err := Run(t.Context(), cmd, Config{})
	daemon, parseErr := strconv.Atoi(stdout.String())
	require.NoError(t, parseErr)
	assert.True(t, alive(daemon))
	assert.NoError(t, syscall.Kill(daemon, syscall.SIGKILL))
	assert.ErrorIs(t, err, exec.ErrWaitDelay)
}

func TestDaemonIsStillHeardInAFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	cmd := shell("(until test -e go -o ! -e log; do sleep 0.01; done; echo late) &")
	cmd.Dir, cmd.Stdout = dir, log
	require.NoError(t, errors.Join(Run(t.Context(), cmd, Config{}), log.Close(), os.WriteFile(filepath.Join(dir, "go"), nil, 0o666)))
	testprog.Until(t, "the daemon is heard", func() bool {
		text, _ := os.ReadFile(log.Name())
		return string(text) == "late\n"
	})
}

func TestCancellationKeepsTheStacks(t *testing.T) {
	t.Parallel()
	for name, command := range map[string]func(context.Context) *exec.Cmd{
		"Command":        func(context.Context) *exec.Cmd { return exec.Command(parked(t)) },
		"CommandContext": func(ctx context.Context) *exec.Cmd { return exec.CommandContext(ctx, parked(t)) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := command(ctx)
		cmd.Stdout = on("Ready", cancel)
		var r *report.Report
		err := Run(ctx, cmd, Config{OnReport: func(final *report.Report) { r = final }})
		require.ErrorIs(t, err, context.Canceled, name)
		assert.Contains(t, err.Error(), r.Text(), name)
		assert.Contains(t, functions(r), "park", name)
		assert.False(t, alive(r.PID), name)

		assert.Equal(t, context.Canceled, Run(ctx, command(ctx), Config{}), name)
	}
}

func TestCmdsOwnContextKillsAsUsual(t *testing.T) {
	t.Parallel()
	own, cancel := context.WithCancel(t.Context())
	cmd := exec.CommandContext(own, parked(t))
	cmd.Stdout = on("Ready", cancel)
	assert.EqualError(t, Run(t.Context(), cmd, Config{}), "signal: killed")
}

func TestRunReturnsThoughTheCallersStreamsBlock(t *testing.T) {
	t.Parallel()
	silent, deaf := io.Pipe()
	defer silent.Close()
	neverWritten, unused := io.Pipe()
	defer unused.Close()
	cmd := exec.Command(parked(t))
	cmd.Stdin, cmd.Stdout = neverWritten, deaf
	assert.Contains(t, functions(hangOf(t, Run(t.Context(), cmd, soon))), "park")
}

func TestOrphanIsFoundByItsEnvironment(t *testing.T) {
	t.Parallel()
	bystander := testprog.Start(t, "sleep", "99")
	r := hangOf(t, Run(t.Context(), shell(`(setsid "$0" &) | head -1; exec sleep 99`, parked(t)), soon))
	require.Len(t, r.Processes, 2)
	assert.Contains(t, functions(r), "park")
	assert.False(t, alive(r.Processes[1].PID))
	assert.True(t, alive(bystander))
}

func TestHeartbeatSaysWhatTheThreadsDo(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	var stderr bytes.Buffer
	cmd := exec.Command(parked(t))
	cmd.Stderr = io.MultiWriter(&stderr, on(`"parked" S in p`, cancel)) // pause, or ppoll on arm64
	require.ErrorIs(t, Run(ctx, cmd, Config{Heartbeat: 20 * time.Millisecond, Timeout: testprog.Patience}), context.Canceled)
	assert.Regexp(t, `^(\[hangwatch\] no output for \d+s; threads: .*\n)+$`, stderr.String())
}

func TestCrashReachesOnReport(t *testing.T) {
	t.Parallel()
	var r *report.Report
	err := Run(t.Context(), shell("ulimit -c 0; kill -SEGV $$"), Config{OnReport: func(final *report.Report) { r = final }})
	assert.IsType(t, &exec.ExitError{}, err)
	assert.Equal(t, report.Crash, r.Verdict.Kind)
	assert.NotEmpty(t, r.Processes[0].Threads[0].Frames)
}

// This test is not parallel, so that it has the process to itself.
func TestParallelRunsLeaveNothingBehind(t *testing.T) {
	exe := parked(t)
	runAll := func() {
		var all sync.WaitGroup
		for i := range 8 {
			all.Go(func() {
				cmd, cfg := exec.Command(exe, strings.Repeat("spin", i%2)), soon
				cmd.Stdout, cfg.Capture = new(bytes.Buffer), []string{"auto", "shim", "ptrace", "proc"}[i/2]
				var hang *HangError
				if assert.ErrorAs(t, Run(t.Context(), cmd, cfg), &hang) && assert.Len(t, hang.Report.Processes, 1) {
					assert.Equal(t, cmd.Process.Pid, hang.Report.Processes[0].PID)
					assert.Contains(t, functions(hang.Report), "park", cfg.Capture)
				}
				assert.NoError(t, Run(t.Context(), shell("echo"), soon))
				assert.Error(t, Run(t.Context(), exec.Command("/"), soon))
			})
		}
		all.Wait()
	}
	descriptors := func() []int {
		open, _ := procfile.Numbers("/proc/self/fd", 1<<20)
		return open
	}
	require.NoError(t, Run(t.Context(), shell("echo"), soon)) // the runtime opens its poller
	sibling := shell("exit 5")
	require.NoError(t, sibling.Start())
	before, goroutines := len(descriptors()), goleak.IgnoreCurrent()
	caught := procfile.ReadStatus("/proc/self").Caught
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would hide a leak

	runAll()
	goleak.VerifyNone(t, goroutines)
	assert.Len(t, descriptors(), before)
	assert.Equal(t, caught, procfile.ReadStatus("/proc/self").Caught)
	assert.EqualError(t, sibling.Wait(), "exit status 5")
}

func TestInspectAChildThatIsBeingWaitedFor(t *testing.T) {
	t.Parallel()
	ready, done := make(chan struct{}), make(chan error, 1)
	cmd := exec.Command(parked(t), "spin")
	cmd.Stdout = on("Ready", func() { close(ready) })
	require.NoError(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	go func() { done <- cmd.Wait() }()
	<-ready

	r, err := Inspect(t.Context(), cmd.Process.Pid)
	require.NoError(t, err)
	assert.Contains(t, functions(r), "park")
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	assert.EqualError(t, <-done, "signal: terminated", "it ran on, and Wait saw no stop")
}

func TestInspectItself(t *testing.T) {
	r, err := Inspect(t.Context(), os.Getpid())
	require.NoError(t, err)
	assert.Equal(t, os.Getpid(), r.Processes[0].PID)
	assert.Contains(t, functions(r), "testing.(*T).Run")
}

func TestInspectRefusals(t *testing.T) {
	t.Parallel()
	_, err := Inspect(t.Context(), procfile.MaxPID)
	require.ErrorContains(t, err, "no process")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Inspect(ctx, os.Getpid())
	assert.ErrorIs(t, err, context.Canceled)
}
