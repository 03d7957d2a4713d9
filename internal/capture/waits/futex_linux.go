package waits

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

const (
	futexWait    = 0
	futexLockPI  = 6
	futexLockPI2 = 13
	futexCommand = 0x7f
	futexPrivate = 0x80
	futexTIDMask = 0x3fffffff
	contended    = 2 // the value of a glibc lock that has waiters
)

// glibc's pthread_mutex_t, in 32-bit words, and the bits of its kind.
const (
	mutexLock, mutexCount, mutexOwner, mutexUsers, mutexKind, mutexWords = 0, 1, 2, 3, 4, 5

	kindRobust, kindInherit, kindProtect, kindShared = 16, 32, 64, 128
	kindBits                                         = 3 | kindRobust | kindInherit | kindProtect | kindShared | 256 | 512
)

var (
	mutexCalls   = []string{"pthread_mutex_", "mtx_lock", "mtx_timedlock"}
	joinCalls    = []string{"pthread_join", "pthread_clockjoin", "pthread_timedjoin", "std::thread::join", "thrd_join"}
	eventCalls   = []string{"pthread_cond_", "sem_wait", "sem_timedwait", "sem_clockwait", "Condvar::", "CondVar::"}
	barrierCalls = []string{"pthread_barrier_wait", "barrier_wait", "Barrier::wait", "GOMP_barrier", "__kmp_barrier", "__kmp_join_barrier"}
	// Locks that do not record their owner.
	ownerlessLockCalls = []string{
		"lll_lock_wait", "pthread_once", "__cxa_guard_acquire", "lock_contended", "read_contended", "write_contended",
		"Mutex::Lock", "gomp_mutex_lock", "GOMP_critical", "omp_set_lock", "g_mutex_lock",
	}
)

func (c call) futex() *report.Wait {
	address, command, value := c.Args[0], c.Args[1]&futexCommand, uint32(c.Args[2])
	wait := &report.Wait{Kind: report.WaitLock, Address: report.Address(address), Timed: c.Args[3] != 0, Shared: c.inSharedMemory(address)}
	// glibc sleeps like this on its mutexes and its own locks, and on nothing else.
	lockLike := command == futexWait && value == contended && c.inLibc()
	switch {
	case address >= c.GILStart && address < c.GILEnd:
		wait.Kind, wait.Object, wait.Holder = report.WaitGIL, "the GIL", c.GILHolder
	case lockLike && c.mutex(wait, lockLike):
	case c.join(wait, value):
	case c.under("pthread_rwlock_"):
		c.rwlock(wait)
	case c.under(barrierCalls...):
		wait.Kind, wait.Object = report.WaitBarrier, c.name(address, "barrier", false)
	case c.under(eventCalls...) && !lockLike:
		noun := "condition variable"
		if c.under("sem_") {
			noun = "semaphore"
		}
		wait.Kind, wait.Object = report.WaitEvent, c.name(address, noun, false)
	case !lockLike && c.mutex(wait, lockLike):
	case lockLike && c.streamLock(wait):
	case lockLike, command == futexLockPI, command == futexLockPI2, c.under(mutexCalls...), c.under(ownerlessLockCalls...):
		wait.Object = c.name(address, "lock", true)
	case command == futexWait && c.inLibc() && !c.under("syscall"): // pthread_once, which has no name in a stripped libc
		wait.Object = c.name(address, "lock", true)
	default:
		wait.Kind, wait.Object = report.WaitEvent, c.name(address, "futex", false)
	}
	return wait
}

func (c call) inLibc() bool {
	m, _ := c.Space.Find(c.PC)
	return isLibc(m.Path) || c.under("lll_lock_wait")
}

func isLibc(path string) bool {
	return strings.Contains(path, "/libc.so") || strings.Contains(path, "/libc-") || strings.Contains(path, "/libpthread")
}

// thread returns our id for a living thread of this process, or 0.
func (c call) thread(inner uint32) int {
	tid := int(inner)
	if c.Outer != nil {
		tid = c.Outer[tid]
	}
	if c.processOf[tid] != c.PID {
		return 0
	}
	return tid
}

// join recognises a wait for a thread's end: the futex holds that thread's id,
// and is not private because the kernel clears it.
func (c call) join(wait *report.Wait, value uint32) bool {
	named := c.under(joinCalls...)
	target := c.thread(value)
	word, _ := c.Memory.Uint32(c.Args[0])
	// In a pid namespace, thread ids are as small as the values of locks.
	if target != 0 && word == value && c.Args[1]&futexPrivate == 0 && (named || value > 3 && !c.under(eventCalls...)) {
		wait.Kind, wait.Holder, wait.Confirmed = report.WaitJoin, target, true
		return true
	}
	if named {
		wait.Kind = report.WaitJoin
	}
	return named
}

// mutex recognises a glibc mutex of any type, if its fields agree with each other.
func (c call) mutex(wait *report.Wait, lockLike bool) bool {
	var m [mutexWords]uint32
	raw, err := c.Memory.Bytes(c.Args[0], 4*mutexWords)
	if _, bad := binary.Decode(raw, binary.LittleEndian, &m); err != nil || bad != nil || c.Args[0]%8 != 0 {
		return false
	}
	kind, owner := m[mutexKind], m[mutexOwner]
	sound := kind&^kindBits == 0 && owner != 0 && owner < procfile.MaxPID && m[mutexUsers] != 0 && m[mutexUsers] < 1<<20 && m[mutexCount] < 1<<20
	switch {
	case kind&(kindRobust|kindInherit) != 0:
		sound = sound && m[mutexLock]&futexTIDMask == owner
	case kind&kindProtect != 0:
		sound = sound && m[mutexLock]&3 == contended
	default:
		sound = sound && m[mutexLock] == contended
	}
	named := lockLike || c.under(mutexCalls...)
	if !sound || !named && c.thread(owner) == 0 {
		return false
	}
	wait.Object = c.name(c.Args[0], "mutex", true)
	c.owner(wait, owner)
	return true
}

func (c call) inSharedMemory(address uint64) bool {
	m, _ := c.Space.Find(address)
	return strings.HasSuffix(m.Perms, "s")
}

// rwlock finds the writer of a glibc rwlock. Its readers are not recorded.
func (c call) rwlock(wait *report.Wait) {
	const futexes, writer, writeLocked = 8, 24, 2 // its two futexes are at 8 and 12
	base := c.Args[0]&^7 - futexes
	wait.Object = c.name(base, "rwlock", true)
	readers, _ := c.Memory.Uint32(base)
	if owner, _ := c.Memory.Uint32(base + writer); owner != 0 && readers&writeLocked != 0 && c.inLibc() {
		c.owner(wait, owner)
	}
}

// streamLock recognises the lock of a FILE, which points at its owner's struct pthread.
func (c call) streamLock(wait *report.Wait) bool {
	tidOffset := uint64(720)
	if runtime.GOARCH == "arm64" {
		tidOffset = 208
	}
	self, _ := c.Memory.Uint64(c.Args[0] + 8)
	inner, err := c.Memory.Uint32(self + tidOffset)
	if err != nil || self%16 != 0 || c.thread(inner) == 0 {
		return false
	}
	wait.Object, wait.Holder, wait.Confirmed = "a stdio stream's lock", c.thread(inner), true
	return true
}

// owner says what became of the thread that a lock names as its owner.
func (c call) owner(wait *report.Wait, inner uint32) {
	shared := wait.Shared
	if tid := c.thread(inner); tid != 0 {
		wait.Holder, wait.Confirmed = tid, true
		return
	}
	tid := int(inner)
	if c.Outer != nil {
		// Its other processes are numbered in a namespace that is not ours.
		if !shared && tid < procfile.MaxPID {
			wait.Lost = fmt.Sprintf("its owner (tid %d in its pid namespace) is no longer in the process", tid)
		}
		return
	}
	_, inTree := c.processOf[tid]
	status := procfile.ReadStatus(procfile.Dir(tid))
	alive := status.State != 0 && status.State != 'Z'
	switch {
	case shared && inTree:
		wait.Holder, wait.Confirmed = tid, true
	case shared && alive:
		wait.Outsiders = []string{describe(status.TGID)}
	case alive && status.TGID == c.PID:
		// It is younger than the sample, so the lock is in use.
	case alive && c.descendsFrom(status.TGID):
		wait.Lost = fmt.Sprintf("it was locked by tid %d of pid %d when this process was forked", tid, status.TGID)
		wait.Confirmed = inTree
	case !alive && procfile.IssuedSince(c.root, tid): // which a stray number almost never was
		wait.Lost = fmt.Sprintf("its owner (tid %d) has exited", tid)
		if !shared && tid < c.PID {
			wait.Lost = fmt.Sprintf("it was locked by tid %d when this process was forked", tid)
		}
		wait.Confirmed = true
	}
}

func (c call) descendsFrom(ancestor int) bool {
	for pid, depth := c.PID, 0; pid > 1 && depth < 64; depth++ {
		stat, _ := procfile.ReadStat(pid)
		if pid = stat.PPID; pid == ancestor {
			return true
		}
	}
	return false
}

// name returns the symbol at address, or else describes it with the noun.
func (c call) name(address uint64, noun string, exact bool) string {
	if name, ok := c.names[address]; ok {
		return name
	}
	name, offset, ok := c.Space.Object(address)
	m, _ := c.Space.Find(address)
	switch {
	case strings.HasPrefix(name, "_rtld_"), !ok && strings.Contains(m.Path, "/ld-linux"):
		name = "the loader's lock"
	case name == "main_arena":
		name = "malloc's lock"
	case !ok:
		name = fmt.Sprintf("the %s at %#x", noun, address)
	case offset >= 48 || offset >= 8 && exact: // else it is a field of the object itself
		name = fmt.Sprintf("%s+%d", name, offset)
	}
	if c.names == nil {
		c.names = map[uint64]string{}
	}
	c.names[address] = name
	return name
}
