package shim

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// Want says what a request asks for besides the registers. The values are those of hangwatch.h.
type Want uint64

// What a request can ask for.
const (
	Backtrace Want = 1
	Maps      Want = 2
	release   Want = 4
	// Brief has the thread go on after a quarter of a second, released or not.
	Brief Want = 8

	flagBits = 8
	magic    = 0x68776368
)

// A Listener receives what shims send to one watcher.
type Listener struct {
	id      uint64
	socket  *os.File
	crashes chan Crash
	closed  chan struct{}

	mu     sync.Mutex
	asked  map[int]*question // by pid
	faults map[[2]int]*Dump  // crashes whose registers are still to come, by pid and tid
	putOff map[int]bool      // the pids that have put off a Ctrl-C
	// unattended says that nobody takes crashes any more.
	unattended bool
}

// A Crash is a thread that waits in the shim, about to die, until it is released.
type Crash struct {
	PID int
	// InnerTID is the thread's id as its process sees it.
	InnerTID int
	Thread
}

type question struct {
	dump *Dump
	news chan struct{}
}

// NewID returns an id for a watcher, which is unique on the machine.
func NewID() uint64 { return rand.Uint64()>>flagBits | 1<<55 }

// Listen opens the socket of the watcher with that id. Its address is
// abstract, so nothing is left behind and no folder need be writable.
func Listen(id uint64) (*Listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err == nil {
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: "@hangwatch-" + strconv.FormatUint(id, 16)})
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("bind", err)
	}
	l := &Listener{
		id: id, socket: os.NewFile(uintptr(fd), "shim"), crashes: make(chan Crash, 1024), closed: make(chan struct{}),
		asked: map[int]*question{}, faults: map[[2]int]*Dump{}, putOff: map[int]bool{},
	}
	go l.receive()
	return l, nil
}

// Crashes delivers the threads that wait to die. Each must be released.
func (l *Listener) Crashes() <-chan Crash { return l.crashes }

// StopHoldingCrashes lets every crash from now on take its course at once. It is
// for the goroutine that has been receiving them to call. l may be nil.
func (l *Listener) StopHoldingCrashes() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.unattended = true; len(l.crashes) > 0; {
		crash := <-l.crashes
		l.Release(crash.PID, crash.InnerTID)
	}
}

// HeldInterrupt reports whether a process has put off a Ctrl-C, and so is owed a
// SIGINT. The terminal's other processes have had theirs. l may be nil.
func (l *Listener) HeldInterrupt(pid int) bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.putOff[pid]
}

// Close stops listening.
func (l *Listener) Close() {
	_ = l.socket.Close()
	<-l.closed
}

func (l *Listener) receive() {
	defer close(l.closed)
	conn, err := l.socket.SyscallConn()
	if err != nil {
		return
	}
	text, control := make([]byte, maxLine), make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		var n, controlSize int
		if conn.Read(func(fd uintptr) bool {
			n, controlSize, _, _, err = unix.Recvmsg(int(fd), text, control, unix.MSG_CMSG_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		}) != nil || err != nil {
			return
		}
		// The kernel says who sent it, and numbers that process as we see it.
		messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
		if line, ok := parseLine(text[:n]); ok && len(messages) > 0 {
			if sender, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
				l.deliver(int(sender.Pid), line)
			}
		}
	}
}

func (l *Listener) deliver(pid int, line line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if line.kind == "interrupt" {
		l.putOff[pid] = true
		return
	}
	key := [2]int{pid, line.tid}
	if line.kind == "crash" && len(l.faults) < cap(l.crashes) {
		l.faults[key] = newDump(pid)
	}
	if dump := l.faults[key]; dump != nil {
		dump.add(line)
		if t := dump.Threads[line.tid]; t != nil && t.Registers != nil && t.Fault != nil {
			delete(l.faults, key)
			if l.unattended || len(l.crashes) == cap(l.crashes) {
				l.Release(pid, line.tid)
			} else {
				l.crashes <- Crash{PID: pid, InnerTID: line.tid, Thread: *t}
			}
		}
		return
	}
	if q := l.asked[pid]; q != nil {
		q.dump.add(line)
		select {
		case q.news <- struct{}{}:
		default:
		}
	}
}

// Ask signals threads of one process and gathers their answers until ctx is
// done. tids maps each thread's id to the one that its process sees. The
// caller has checked them with [Answers], and must release them all.
func (l *Listener) Ask(ctx context.Context, pid int, tids map[int]int, want Want) *Dump {
	q := &question{dump: newDump(pid), news: make(chan struct{}, 1)}
	l.mu.Lock()
	l.asked[pid] = q
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		delete(l.asked, pid)
		l.mu.Unlock()
	}()

	// An answer takes a descriptor of the program's, so only a few are under way at once.
	const atOnce = 8
	var waiting []int
	settle := func(until int) {
		for len(waiting) > until && ctx.Err() == nil {
			select {
			case <-q.news:
			case <-ctx.Done():
			}
			l.mu.Lock()
			waiting = q.unanswered(waiting, want)
			l.mu.Unlock()
		}
	}
	for tid, inner := range tids {
		if settle(atOnce - 1); ctx.Err() == nil && l.signal(pid, tid, want) == nil {
			waiting = append(waiting, inner)
			want &^= Maps
		}
	}
	settle(0)
	return q.dump
}

func (q *question) unanswered(tids []int, want Want) []int {
	rest := tids[:0]
	for _, tid := range tids {
		if t := q.dump.Threads[tid]; !t.isComplete(want) {
			rest = append(rest, tid)
		}
	}
	return rest
}

func (t *Thread) isComplete(want Want) bool {
	if t == nil || t.Registers == nil {
		return false
	}
	return t.Done || want&Backtrace == 0
}

// Release lets a thread that was asked, or that crashed, go on.
func (l *Listener) Release(pid, tid int) { _ = l.signal(pid, tid, release) }

func (l *Listener) signal(pid, tid int, want Want) error {
	const queued = -1 // SI_QUEUE
	info := struct {
		signal, errno, code, _ int32
		_, value               uint64
		_                      [12]uint64
	}{signal: int32(unix.SIGALRM), errno: magic, code: queued, value: l.id<<flagBits | uint64(want)}
	_, _, errno := unix.Syscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(pid), uintptr(tid), uintptr(unix.SIGALRM), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// Holds reports whether SIGALRM in a process goes to the preloaded shim. The
// shim catches SIGSTKFLT for just that long; a runtime that catches every
// signal, as Go's does, is told by SIGPWR.
func Holds(status procfile.Status) bool {
	return status.Caught.Has(int(unix.SIGALRM)) && status.Caught.Has(int(unix.SIGSTKFLT)) && !status.Caught.Has(int(unix.SIGPWR))
}

// Answers reports whether a thread would take a SIGALRM now.
func Answers(status procfile.Status) bool {
	awake := status.State == 'R' || status.State == 'S'
	return awake && !status.Blocked.Has(int(unix.SIGALRM)) && !status.Pending.Has(int(unix.SIGALRM))
}
