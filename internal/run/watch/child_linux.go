package watch

import (
	"errors"
	"os/exec"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A child is the started command. It is reaped only at the very end, so that
// until then its pid cannot be anyone else's.
type child struct {
	cmd    *exec.Cmd
	exited chan struct{}
	// status may be read once exited is closed.
	status exitStatus
}

type exitStatus struct {
	code   int
	signal unix.Signal
}

// shellCode is the status as a shell shows it.
func (s exitStatus) shellCode() int {
	if s.signal != 0 {
		return 128 + int(s.signal)
	}
	return s.code
}

// startChild starts cmd from a thread that outlives it, as Pdeathsig fires when that thread ends.
func startChild(cmd *exec.Cmd) (*child, error) {
	c := &child{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			c.status = awaitExit(cmd.Process.Pid)
			close(c.exited)
		}
	}()
	return c, <-started
}

// childInfo is siginfo_t as waitid fills it in.
type childInfo struct {
	_, _, code int32
	_          [unsafe.Sizeof(uintptr(0))/4 - 1]int32
	pid, _     int32
	status     int32
	_          [26]int32
}

// The codes of a childInfo for a process that has ended.
const codeExited, codeKilled, codeDumped = 1, 2, 3

func peek(idType, id, options int) (info childInfo, err error) {
	err = unix.Waitid(idType, id, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOWAIT|options, nil)
	return info, err
}

// awaitExit only peeks, since a wait would also consume the stops of a ptrace capture.
func awaitExit(pid int) exitStatus {
	for {
		switch info, err := peek(unix.P_PID, pid, 0); {
		case errors.Is(err, unix.EINTR):
		case err != nil: // the caller has reaped it
			return exitStatus{code: -1}
		case info.code == codeExited:
			return exitStatus{code: int(info.status)}
		case info.code == codeKilled || info.code == codeDumped:
			return exitStatus{signal: unix.Signal(info.status)}
		default:
			time.Sleep(2 * time.Millisecond)
		}
	}
}

func (c *child) pid() int { return c.cmd.Process.Pid }

func (c *child) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// endedByItself asks the kernel, which knows of an exit before the exited channel does.
func (c *child) endedByItself() bool {
	info, err := peek(unix.P_PID, c.pid(), unix.WNOHANG)
	return err == nil && info.pid != 0 && info.code == codeExited
}

// reap returns the error of Cmd.Wait, unless giveUp, which is asked now and then, says
// so first: the child may be unkillable, and its Stdin a reader that never returns.
func (c *child) reap(giveUp func() bool) error {
	result := make(chan error, 1)
	go func() {
		<-c.exited
		result <- c.cmd.Wait()
	}()
	for {
		select {
		case err := <-result:
			return err
		case <-time.After(shortWindow):
			if giveUp() {
				return exec.ErrWaitDelay
			}
		}
	}
}

// reapOrphans does for adopted processes what init would.
func (c *child) reapOrphans() {
	for {
		info, err := peek(unix.P_ALL, 0, unix.WNOHANG)
		if err != nil || info.pid == 0 || int(info.pid) == c.pid() {
			return
		}
		_, _ = unix.Wait4(int(info.pid), nil, unix.WNOHANG, nil)
	}
}
