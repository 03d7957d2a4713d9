package waits

import (
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// maxHolders bounds the processes that one wait lists.
const maxHolders = 64

// A Scene is the tree in which waits are resolved. It is safe for concurrent use.
type Scene struct {
	root      int
	processOf map[int]int   // by tid
	children  map[int][]int // the living ones, by pid
	dirs      map[int]string
	// blockedOn holds the descriptor of each thread that is reading or writing one, and users the reverse.
	blockedOn map[int]int
	users     map[openFile][]int

	inside, outside func() descriptors
	pipes           sync.Map // of pipeEnd to func() report.Wait, as hundreds of processes may share one
}

type openFile struct{ pid, fd int }

// transfers holds the calls that read or write the descriptor in their first argument.
var transfers = map[string]direction{
	"read": reading, "readv": reading, "pread64": reading, "recvfrom": reading, "recvmsg": reading, "recvmmsg": reading,
	"write": writing, "writev": writing, "pwrite64": writing, "sendto": writing, "sendmsg": writing, "sendmmsg": writing, "sendfile": writing,
}

// NewScene returns the scene of a sample. dirs holds, by pid, the folder in
// /proc through which each living process is read.
func NewScene(sample *procpoll.Sample, dirs map[int]string) *Scene {
	s := &Scene{processOf: map[int]int{}, children: map[int][]int{}, dirs: dirs, blockedOn: map[int]int{}, users: map[openFile][]int{}}
	for i, p := range sample.Processes {
		if i == 0 {
			s.root = p.PID
		}
		for _, t := range p.Threads {
			if t.State != 'Z' {
				s.processOf[t.TID] = p.PID
			}
			if transfers[t.Syscall.Name] != 0 {
				file := openFile{p.PID, int(int32(t.Syscall.Args[0]))}
				s.blockedOn[t.TID], s.users[file] = file.fd, append(s.users[file], t.TID)
			}
		}
		if !p.Zombie {
			s.children[p.PPID] = append(s.children[p.PPID], p.PID)
		}
	}
	s.inside = sync.OnceValue(s.listInside)
	s.outside = sync.OnceValue(s.listOutside)
	return s
}

// A Process is what the waits of one process's threads are read from. It is not safe for concurrent use.
type Process struct {
	PID    int
	Space  *module.Space
	Memory *memory.Cache
	// Outer maps the thread ids that the process sees to ours. It is nil when they are the same.
	Outer map[int]int
	// A futex in [GILStart, GILEnd) belongs to CPython's lock, which GILHolder holds.
	GILStart, GILEnd uint64
	GILHolder        int

	symbols map[uint64]symbol
	sockets map[string]socket
	fds     map[fdWait]report.Wait
}

// A call is one thread's system call.
type call struct {
	*Scene
	*Process
	procpoll.Syscall
	frames []report.Frame
}

// Of returns the wait of thread t, whose stack is frames, or nil if it is not
// known to wait. Confirmed says only that what was read passed every check.
func (s *Scene) Of(p *Process, t *procpoll.Thread, frames []report.Frame) *report.Wait {
	c := call{s, p, t.Syscall, frames}
	arg := c.Args
	if c.Name == "restart_syscall" { // a timed call that a stop has interrupted
		switch {
		case strings.Contains(t.Wchan, "futex"):
			c.Name = "futex"
		case strings.Contains(t.Wchan, "poll"):
			c.Name = "poll"
		default:
			return &report.Wait{Kind: report.WaitSleep, Timed: true}
		}
	}
	if way := transfers[c.Name]; way != 0 {
		return c.blockedOnDescriptor(t.TID, way)
	}
	switch c.Name {
	case "futex":
		return c.futex()
	case "futex_waitv", "futex_wait", "semop", "semtimedop", "msgrcv", "mq_timedreceive":
		return &report.Wait{Kind: report.WaitEvent, Object: c.Name, Timed: c.Name != "semop" && c.Name != "msgrcv"}
	case "nanosleep":
		return c.sleep(arg[0], 0)
	case "clock_nanosleep":
		var now unix.Timespec
		if arg[1]&unix.TIMER_ABSTIME != 0 && unix.ClockGettime(int32(arg[0]), &now) != nil {
			return &report.Wait{Kind: report.WaitSleep, Timed: true}
		}
		return c.sleep(arg[2], time.Duration(now.Nano()))
	case "pause", "rt_sigsuspend":
		return &report.Wait{Kind: report.WaitSignal}
	case "rt_sigtimedwait":
		return &report.Wait{Kind: report.WaitSignal, Timed: arg[2] != 0}
	case "wait4":
		return c.child(int(int32(arg[0])))
	case "waitid":
		return c.child(c.waitidTarget())
	case "accept", "accept4", "connect":
		return c.blockedOnDescriptor(t.TID, reading)
	case "open":
		return c.open(arg[0], arg[1], t.Wchan)
	case "openat":
		return c.open(arg[1], arg[2], t.Wchan)
	case "flock", "fcntl":
		return c.fileLock()
	case "poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "epoll_pwait2":
		return c.poll()
	case "ioctl":
		target := c.link(int(int32(arg[0])))
		name, waits := gpustack.Ioctl(target, arg[1])
		if waits {
			return &report.Wait{Kind: report.WaitGPU, Object: name}
		}
		return &report.Wait{Kind: report.WaitFile, Object: strings.TrimSpace(name+" ioctl") + " on " + target, Device: target}
	}
	return nil
}

// sleep returns a sleep that ends when its clock, which stands at now, reaches the timespec.
func (c call) sleep(timespec uint64, now time.Duration) *report.Wait {
	wait := &report.Wait{Kind: report.WaitSleep, Timed: true}
	seconds, err := c.Memory.Uint64(timespec)
	nanoseconds, _ := c.Memory.Uint64(timespec + 8)
	if err == nil && seconds < 1<<32 && nanoseconds < 1e9 {
		wait.Length = report.Seconds(max(time.Duration(seconds*1e9+nanoseconds)-now, 0).Seconds())
		wait.Remaining = now != 0
	}
	return wait
}

// child returns the wait for one child, or for any if pid is not one.
func (c call) child(pid int) *report.Wait {
	children := c.children[c.PID]
	for _, child := range children {
		if child == pid && c.Outer == nil {
			children = []int{pid}
			break
		}
	}
	whole := len(children) > 0 && len(children) <= maxHolders
	return &report.Wait{Kind: report.WaitChild, Processes: children[:min(len(children), maxHolders)], Confirmed: whole}
}

func (c call) waitidTarget() int {
	const byPID, byPIDFD = 1, 3
	switch id := int(int32(c.Args[1])); c.Args[0] {
	case byPID:
		return id
	case byPIDFD:
		return c.pidOfFD(id)
	}
	return -1
}

// open returns the wait of a thread that opens a FIFO, or a file on a stuck mount.
// It goes by where the kernel sleeps, since a look at the path could stick as well.
func (c call) open(path, flags uint64, wchan string) *report.Wait {
	name, _ := c.Memory.CString(path, 4096)
	function, _, _ := strings.Cut(wchan, ".") // a compiler may have added a suffix
	if function != "wait_for_partner" && function != "fifo_open" && function != "pipe_wait" {
		return &report.Wait{Kind: report.WaitFile, Object: "the opening of " + name}
	}
	missing := "writing"
	if flags&unix.O_ACCMODE == unix.O_WRONLY {
		missing = "reading"
	}
	return &report.Wait{Kind: report.WaitFIFO, Object: "the FIFO " + name, Detail: "nobody has opened its other end for " + missing}
}

// under reports whether the call that sleeps holds any of the words: its frames
// in libc, or the next few. Further out, a name says nothing about this wait.
func (c call) under(words ...string) bool {
	const pastLibc = 3
	outside := 0
	for _, frame := range c.frames {
		if !isLibc(frame.Module) {
			outside++
		} else if outside > 0 {
			break
		}
		if outside > pastLibc {
			break
		}
		for _, word := range words {
			if strings.Contains(frame.Function, word) {
				return true
			}
		}
	}
	return false
}
