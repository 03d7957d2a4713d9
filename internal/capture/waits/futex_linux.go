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
	futexWait     = 0
	futexLockPI   = 6
	futexLockPI2  = 13
	futexCommand  = 0x7f
	futexPrivate  = 0x80
	futexTIDMask  = 0x3fffffff
	contended     = 2          // the value of a glibc lock that has waiters
	gompContended = 0xffffffff // and of one of libgomp's
)

// glibc's pthread_mutex_t, in 32-bit words, and the bits of its kind.
const (
	mutexLock, mutexCount, mutexOwner, mutexUsers, mutexKind, mutexWords = 0, 1, 2, 3, 4, 5

	kindRobust, kindInherit, kindProtect, kindShared = 16, 32, 64, 128
	kindBits                                         = 3 | kindRobust | kindInherit | kindProtect | kindShared | 256 | 512
)

var (
	mutexCalls     = []string{"pthread_mutex_", "mtx_lock", "mtx_timedlock"}
	joinCalls      = []string{"pthread_join", "pthread_clockjoin", "pthread_timedjoin", "std::thread::join", "thrd_join"}
	conditionCalls = []string{"pthread_cond_", "cnd_wait", "cnd_timedwait", "Condvar::", "Condvar>::", "CondVar::"}
	semaphoreCalls = []string{"sem_wait", "sem_timedwait", "sem_clockwait"}
	barrierCalls   = []string{"barrier_wait", "Barrier::wait", "GOMP_barrier", "__kmp_barrier", "__kmp_join_barrier"}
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
	case c.under("pthread_barrier_wait"):
		c.barrier(wait)
	case c.under(barrierCalls...):
		wait.Kind = report.WaitBarrier
		c.name(wait, address, "barrier", false)
	case c.under(semaphoreCalls...) && !lockLike:
		wait.Kind = report.WaitSemaphore
		c.name(wait, address, "semaphore", false)
	case c.under(conditionCalls...) && !lockLike:
		wait.Kind = report.WaitEvent
		c.name(wait, address, "condition variable", false)
		wait.Address &^= 7 // its waiters sleep on either of two words
		if c.under("cond_destroy") {
			wait.Detail = "to destroy it, while other threads still wait on it"
		}
	case !lockLike && c.mutex(wait, lockLike):
	case lockLike && c.streamLock(wait):
	case lockLike, command == futexLockPI, command == futexLockPI2, c.under(mutexCalls...), c.under(ownerlessLockCalls...):
		c.name(wait, address, "lock", true)
	case value == gompContended && c.inModule("/libgomp"):
		c.name(wait, address, "lock", true)
	case command == futexWait && c.inLibc() && !c.under("syscall"): // pthread_once, which has no name in a stripped libc
		c.name(wait, address, "lock", true)
	default:
		wait.Kind = report.WaitEvent
		c.name(wait, address, "futex", false)
	}
	return wait
}

func (c call) inLibc() bool {
	m, _ := c.Space.Find(c.PC)
	return isLibc(m.Path) || c.under("lll_lock_wait")
}

func (c call) inModule(name string) bool {
	m, _ := c.Space.Find(c.PC)
	return strings.Contains(m.Path, name)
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

// join recognises a wait for a thread's end. The futex is not private, because the kernel clears it.
// Up to glibc 2.42 it holds that thread's id; since then it is another word of the thread's struct pthread.
func (c call) join(wait *report.Wait, value uint32) bool {
	named := c.under(joinCalls...)
	word, _ := c.Memory.Uint32(c.Args[0])
	if word == value && c.Args[1]&futexPrivate == 0 {
		// In a pid namespace, thread ids are as small as the values of locks.
		isID := value > 3 && !c.under(conditionCalls...) && !c.under(semaphoreCalls...)
		if named || c.inLibc() {
			wait.Holder = c.threadAround(c.Args[0])
		}
		if wait.Holder == 0 && isID {
			wait.Holder = c.thread(value)
		}
	}
	if wait.Confirmed = wait.Holder != 0; !wait.Confirmed && !named {
		return false
	}
	wait.Kind = report.WaitJoin
	return true
}

// tidOffset is where glibc's struct pthread has the thread's id.
func tidOffset() uint64 {
	if runtime.GOARCH == "arm64" {
		return 208
	}
	return 720
}

// threadAround returns the thread whose struct pthread holds address, or 0. On amd64 that starts with a pointer to itself.
func (c call) threadAround(address uint64) int {
	const alignment, size = 64, 2304
	for start := address &^ (alignment - 1); address-start < size; start -= alignment {
		if self, _ := c.Memory.Uint64(start); self == start {
			inner, _ := c.Memory.Uint32(start + tidOffset())
			return c.thread(inner)
		}
	}
	return 0
}

// barrier reads how many have arrived at a glibc barrier, whose futex follows its count of arrivals.
func (c call) barrier(wait *report.Wait) {
	const most = 1 << 16
	wait.Kind = report.WaitBarrier
	c.name(wait, c.Args[0], "barrier", false)
	entered, _ := c.Memory.Uint32(c.Args[0] - 4)
	count, _ := c.Memory.Uint32(c.Args[0] + 4)
	if arrived := entered - uint32(c.Args[2]); c.inLibc() && 0 < arrived && arrived < count && count < most {
		wait.Detail = fmt.Sprintf("%d of %d have arrived", arrived, count)
	}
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
	if plausible := named || c.thread(owner) != 0; !sound || !plausible {
		return false
	}
	c.name(wait, c.Args[0], "mutex", true)
	c.owner(wait, owner)
	return true
}

func (c call) inSharedMemory(address uint64) bool {
	m, _ := c.Space.Find(address)
	return strings.HasSuffix(m.Perms, "s")
}

// rwlock finds the writer of a glibc rwlock. Its readers are not recorded.
func (c call) rwlock(wait *report.Wait) {
	const futexes, writer = 8, 24 // its two futexes are at 8 and 12
	const writePhase, writeLocked, readerShift = 1, 2, 3
	base := c.Args[0]&^7 - futexes
	if uint32(c.Args[2]) > writePhase|writeLocked { // a reader that yields to writers sleeps on the first word, which counts readers
		base = c.Args[0]
	}
	c.name(wait, base, "rwlock", true)
	wait.Address = report.Address(c.Args[0]) // so that readers and writers may wait for each other
	readers, _ := c.Memory.Uint32(base)
	if owner, _ := c.Memory.Uint32(base + writer); owner != 0 && readers&writeLocked != 0 && c.inLibc() {
		c.owner(wait, owner)
	} else if count := readers >> readerShift; readers&(writePhase|writeLocked) == writeLocked && count > 0 && c.inLibc() {
		wait.Detail = fmt.Sprintf("readers: %d", count)
	}
}

// streamLock recognises the lock of a FILE, which points at its owner's struct pthread.
func (c call) streamLock(wait *report.Wait) bool {
	self, _ := c.Memory.Uint64(c.Args[0] + 8)
	inner, err := c.Memory.Uint32(self + tidOffset())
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

// largestPrimitive is the size of a condition variable.
const largestPrimitive = 48

// A symbol is the global variable that covers an address.
type symbol struct {
	name   string
	offset uint64
}

// name gives a wait its address, and calls the resource by its symbol or else with the noun. exact says that address is the resource's start.
func (p *Process) name(wait *report.Wait, address uint64, noun string, exact bool) {
	s, known := p.symbols[address]
	if !known {
		if p.symbols == nil {
			p.symbols = map[uint64]symbol{}
		}
		s.name, s.offset, _ = p.Space.Object(address)
		p.symbols[address] = s
	}
	m, _ := p.Space.Find(address)
	wait.Address, wait.Symbol, wait.Object = report.Address(address), s.name, s.name
	switch {
	case strings.HasPrefix(s.name, "_rtld_"), s.name == "" && strings.Contains(m.Path, "/ld-linux"):
		wait.Object = "the loader's lock"
	case s.name == "main_arena":
		wait.Object = "malloc's lock"
	case s.name == "":
		wait.Object = fmt.Sprintf("the %s at %#x", noun, address)
	case s.offset >= largestPrimitive, s.offset >= 8 && exact: // else it is a field of the resource itself
		wait.Object = fmt.Sprintf("%s+%d", s.name, s.offset)
	}
}
