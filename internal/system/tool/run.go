//go:build linux

package tool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

const (
	defaultMaxOutput = 1 << 20
	// grace bounds the wait for killed processes to die, and then the one for their pipe to close.
	grace = 75 * time.Millisecond
)

// A Command is a program to run.
type Command struct {
	// Argv[0] is looked up on this process's PATH.
	Argv []string
	// Env is the whole environment; nil means this process's.
	Env []string
	Dir string
	// MaxOutput is the number of bytes kept; 0 means 1 MiB.
	MaxOutput int
	// KeepTail keeps the end of a longer output instead of its start.
	KeepTail bool
	// OpenStdin gives it a silent input that never ends, instead of an empty one.
	OpenStdin bool
}

// A Result is what came of a [Command].
type Result struct {
	// Output holds stdout and stderr together.
	Output []byte
	// Truncated says that it printed more than was kept.
	Truncated bool
	// ExitCode is 128+N after signal N, and -1 when it is not known.
	ExitCode int
	// TimedOut says that it was killed because the context ended.
	TimedOut bool
	// Err says why it could not be run. A status other than 0 is no error.
	Err error
}

// Run runs c in a session of its own, with no input, until it exits or ctx
// ends. Then it kills whatever c has left. It returns within 200 ms of ctx's
// end, even if a process cannot be killed.
func Run(ctx context.Context, c Command) Result {
	if len(c.Argv) == 0 {
		return Result{ExitCode: -1, Err: errors.New("no command to run")}
	}
	if ctx.Err() != nil {
		return Result{ExitCode: -1, TimedOut: true}
	}
	if c.MaxOutput <= 0 {
		c.MaxOutput = defaultMaxOutput
	}
	r, w, err := os.Pipe()
	if err != nil {
		return Result{ExitCode: -1, Err: err}
	}
	defer r.Close()

	var output Result
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		output.Output, output.Truncated = collect(r, c.MaxOutput, c.KeepTail)
	}()
	ended := make(chan Result, 1)
	go func() { ended <- supervise(ctx, c, w) }()

	var result Result
	select {
	case result = <-ended:
	case <-ctx.Done():
		select {
		case result = <-ended:
		case <-time.After(grace):
			result = Result{ExitCode: -1, TimedOut: true}
		}
	}
	_ = r.SetReadDeadline(time.Now().Add(grace))
	<-drained
	result.Output, result.Truncated = output.Output, output.Truncated
	return result
}

// supervise starts c with its output on the pipe w, and reaps it. That takes
// as long as the child stays in state D.
func supervise(ctx context.Context, c Command, w *os.File) Result {
	// Pdeathsig fires when the starting thread ends, so the thread must be ours until the child is gone.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = c.Env, c.Dir, w, w
	// A session, unlike a group, also holds what timeout(1) or a shell's job control starts.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	var err error
	if c.OpenStdin {
		_, err = cmd.StdinPipe() // Wait closes it
	}
	if err == nil {
		err = cmd.Start()
	}
	pipe := pipeName(w)
	_ = w.Close()
	if err != nil {
		return Result{ExitCode: -1, Err: err}
	}

	pid := cmd.Process.Pid
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		// The child stays a zombie, so that its id cannot be reused before the kill below.
		for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		}
	}()
	result := Result{ExitCode: -1}
	select {
	case <-exited:
	case <-ctx.Done():
		result.TimedOut = true
	}
	_ = unix.Kill(-pid, unix.SIGKILL)
	killStrays(pid, pipe)
	<-exited

	if err := cmd.Wait(); cmd.ProcessState == nil {
		result.Err = err
	} else if status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		result.ExitCode = 128 + int(status.Signal())
	} else {
		result.ExitCode = status.ExitStatus()
	}
	return result
}

// pipeName returns what a link in /proc/PID/fd to the pipe reads.
func pipeName(pipe *os.File) string {
	var stat unix.Stat_t
	_ = unix.Fstat(int(pipe.Fd()), &stat)
	return fmt.Sprintf("pipe:[%d]", stat.Ino)
}

// killStrays kills the processes that left the leader's group but are still in
// its session or print to its pipe. It reads nothing that waits on a process.
func killStrays(leader int, pipe string) {
	processes, _ := procfs.AllProcs()
	for _, p := range processes {
		if p.PID == leader {
			continue
		}
		if session, _ := unix.Getsid(p.PID); session == leader || printsTo(p.PID, pipe) {
			_ = unix.Kill(p.PID, unix.SIGKILL)
		}
	}
}

func printsTo(pid int, pipe string) bool {
	stdout, _ := os.Readlink(procfile.Dir(pid) + "/fd/1")
	stderr, _ := os.Readlink(procfile.Dir(pid) + "/fd/2")
	return stdout == pipe || stderr == pipe
}
