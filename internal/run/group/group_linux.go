package group

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// New returns a process group for a command to join. Its leader has already exited, so the
// command does not lead it, and may call setsid. Call joined once the command has started, or failed to.
func New() (id int, joined func(), err error) {
	pid, err := fork(-1)
	if err != nil {
		return 0, nil, err
	}
	// The leader keeps its group alive until it is reaped.
	if err := unix.Setpgid(pid, pid); err != nil {
		reap(pid)
		return 0, nil, os.NewSyscallError("setpgid", err)
	}
	return pid, func() { reap(pid) }, nil
}

// A Witness is a process in our own group that blocks every signal. What is pending
// for it was sent to the whole group, as by a terminal. A nil Witness has seen nothing.
type Witness struct {
	pid    int
	socket *os.File
}

// NewWitness starts a witness, which ends with this process at the latest.
func NewWitness() (*Witness, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(fds[1])
	_ = unix.SetNonblock(fds[0], true)
	w := &Witness{socket: os.NewFile(uintptr(fds[0]), "witness")}
	if w.pid, err = fork(fds[1]); err != nil {
		_ = w.socket.Close()
		return nil, err
	}
	return w, nil
}

// Saw reports whether the group has been sent the signal since this was last asked.
func (w *Witness) Saw(signal unix.Signal) bool {
	if w == nil {
		return false
	}
	_ = w.socket.SetDeadline(time.Now().Add(time.Second))
	message := []byte{byte(signal)}
	_, err := w.socket.Write(message)
	if err == nil {
		_, err = w.socket.Read(message)
	}
	if err != nil {
		_ = w.socket.Close() // a late answer would pass for that to the next question
	}
	return err == nil && message[0] == byte(signal)
}

// Close ends the witness.
func (w *Witness) Close() {
	if w != nil {
		_ = w.socket.Close()
		_ = unix.Kill(w.pid, unix.SIGKILL)
		reap(w.pid)
	}
}

// fork starts a copy of this thread, which answers on socket until that is closed, and exits at once if there is none.
// It sends no SIGCHLD, so only reap can collect it.
func fork(socket int) (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, old unix.Sigset_t
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &old); err != nil {
		return 0, os.NewSyscallError("sigprocmask", err)
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &old, nil) }()
	if socket < 0 {
		if pid := cloneAndExit(unix.CLONE_VM | unix.CLONE_FILES | unix.CLONE_FS); pid > 0 {
			return pid, nil
		}
	}
	pid, errno := forkAndAnswer(socket, new(scratch))
	if errno != 0 {
		return 0, os.NewSyscallError("fork", errno)
	}
	return pid, nil
}

// scratch is all the memory that the child writes to.
type scratch struct {
	signal byte
	set    uint64
	noTime unix.Timespec
}

// forkAndAnswer does not return in the child. That has no runtime, so it may only make raw system calls.
//
//go:nosplit
//go:norace
//go:nocheckptr
func forkAndAnswer(socket int, s *scratch) (int, syscall.Errno) {
	if pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, 0, 0, 0, 0, 0, 0); pid != 0 || errno != 0 {
		return int(pid), errno
	}
	if socket >= 0 {
		_, _, _ = syscall.RawSyscall6(unix.SYS_DUP3, uintptr(socket), 0, 0, 0, 0, 0)
		if _, _, errno := syscall.RawSyscall6(unix.SYS_CLOSE_RANGE, 1, 1<<31-1, 0, 0, 0, 0); errno != 0 { // before Linux 5.9
			for fd := range uintptr(1024) {
				_, _, _ = syscall.RawSyscall6(unix.SYS_CLOSE, fd+1, 0, 0, 0, 0, 0)
			}
		}
	}
	for socket >= 0 {
		if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, 0, uintptr(unsafe.Pointer(&s.signal)), 1, 0, 0, 0); n != 1 {
			break
		}
		s.set = 1 << (s.signal - 1)
		taken, _, _ := syscall.RawSyscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&s.set)), 0, uintptr(unsafe.Pointer(&s.noTime)), 8, 0, 0)
		s.signal = byte(taken)
		_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, 0, uintptr(unsafe.Pointer(&s.signal)), 1, 0, 0, 0)
	}
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
	}
}

func reap(pid int) {
	for {
		if _, err := unix.Wait4(pid, nil, unix.WALL, nil); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
