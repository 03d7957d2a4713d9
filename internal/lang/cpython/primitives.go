package cpython

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// The built-in types that a thread can sleep in.
const (
	typeLock        = "_thread.lock"
	typeRLock       = "_thread.RLock"
	typeHandle      = "_thread._ThreadHandle"
	typeSimpleQueue = "_queue.SimpleQueue"
	typeSemLock     = "_multiprocessing.SemLock"
)

var (
	bufferTypes  = []string{"_io.BufferedWriter", "_io.BufferedReader", "_io.BufferedRandom"}
	sleeperTypes = append([]string{typeLock, typeRLock, typeHandle, typeSimpleQueue, typeSemLock}, bufferTypes...)
	queueClasses = []string{"queue.Queue", "asyncio.queues.Queue", "multiprocessing.queues.Queue", "multiprocessing.queues.SimpleQueue", typeSimpleQueue}
)

// A primitive is a method of the standard library in which callers wait for self.
type primitive struct {
	class, function string
	kind            report.WaitKind
	noun            string
}

var primitives = []primitive{
	{"threading.Condition", "wait", report.WaitEvent, "condition"},
	{"threading.Event", "wait", report.WaitEvent, "event"},
	{"threading.Semaphore", "acquire", report.WaitSemaphore, "semaphore"},
	{"threading.Barrier", "wait", report.WaitBarrier, "barrier"},
	{"queue.Queue", "get", report.WaitReceive, "queue"},
	{"queue.Queue", "put", report.WaitSend, "queue"},
	{"queue.Queue", "join", report.WaitGroup, "queue"},
	{"concurrent.futures._base.Future", "result", report.WaitFuture, "future"},
	{"concurrent.futures._base.Future", "exception", report.WaitFuture, "future"},
	{"multiprocessing.pool.ApplyResult", "wait", report.WaitFuture, "pool job"},
	{"multiprocessing.pool.IMapIterator", "next", report.WaitFuture, "pool job"},
	{"multiprocessing.queues.Queue", "get", report.WaitReceive, "multiprocessing queue"},
	{"multiprocessing.queues.Queue", "put", report.WaitSend, "multiprocessing queue"},
	{"multiprocessing.queues.JoinableQueue", "join", report.WaitGroup, "multiprocessing queue"},
	{"multiprocessing.queues.SimpleQueue", "get", report.WaitReceive, "multiprocessing queue"},
	{"multiprocessing.synchronize.Condition", "wait", report.WaitEvent, "multiprocessing condition"},
	{"multiprocessing.synchronize.Event", "wait", report.WaitEvent, "multiprocessing event"},
	{"asyncio.locks.Lock", "acquire", report.WaitLock, "asyncio lock"},
	{"asyncio.locks.Semaphore", "acquire", report.WaitSemaphore, "asyncio semaphore"},
	{"asyncio.locks.Event", "wait", report.WaitEvent, "asyncio event"},
	{"asyncio.locks.Condition", "wait", report.WaitEvent, "asyncio condition"},
	{"asyncio.locks.Barrier", "wait", report.WaitBarrier, "asyncio barrier"},
	{"asyncio.queues.Queue", "get", report.WaitReceive, "asyncio queue"},
	{"asyncio.queues.Queue", "put", report.WaitSend, "asyncio queue"},
	{"asyncio.queues.Queue", "join", report.WaitGroup, "asyncio queue"},
}

// primitiveOf returns the outermost primitive that a strand is directly inside: an
// Event waits on a Condition, but its caller knows only the Event. object is 0 if there is none.
func (s *survey) primitiveOf(st *strand) (found primitive, object uint64) {
	for _, sc := range st.plumbing() {
		self := sc.local("self")
		for _, p := range primitives {
			if sc.place[len(sc.module)+1:] == p.function && s.isInstance(self, p.class) {
				found, object = p, self
			}
		}
		// To take a lock again after a wait is a wait for that lock.
		if found.kind == report.WaitLock {
			break
		}
	}
	return found, object
}

// futexOwner finds the built-in object that a thread sleeps in, among those that its innermost call has at hand.
func (s *survey) futexOwner(st *strand) uint64 {
	sys := s.sys(s.in.main)
	for _, object := range slices.Concat(s.valueStack(st.scopes[0]), st.scopes[0].values, []uint64{sys["stdout"], sys["stderr"], sys["stdin"]}) {
		if self, _ := s.bound(object); self != 0 {
			object = self
		}
		if s.typeOf(object) == "_io.TextIOWrapper" {
			object = s.attribute(object, "buffer")
		}
		if s.ownsFutex(object, st.Futex) {
			return object
		}
	}
	return 0
}

// ownsFutex covers both ways in which Python sleeps: on a semaphore that the object
// points to, or on one on the thread's own stack, which follows the address waited for.
func (s *survey) ownsFutex(object, futex uint64) bool {
	const maxFields, handleSize = 160, 96
	c := s.classOf(object)
	if !c.is(sleeperTypes...) {
		return false
	}
	var parked uint64
	if s.minor >= 13 {
		parked = s.word(futex - 8)
	}
	if c.is(typeHandle) {
		return parked-s.word(object+s.header) < handleSize
	}
	size := min(s.word(c.addr+s.header+typeSize), s.header+maxFields)
	if parked-object < size {
		return true
	}
	for at := s.header; at < size; at += 8 {
		if field := s.word(object + at); field != 0 && (field == futex || field == parked) {
			return true
		}
	}
	return false
}

// futexWait explains a thread that sleeps on a futex, if that is one of Python's.
func (s *survey) futexWait(st *strand) *report.Wait {
	wait := &report.Wait{Timed: st.Wait.Timed, Shared: st.Wait.Shared}
	top := st.scopes[0]
	p, object := s.primitiveOf(st)
	// A timed wait has a new waiter lock each time, which the futex of a moment ago need not match.
	inCondition := false
	if top.place == "threading.wait" {
		inCondition = st.awaited == 0 || st.awaited == top.local("waiter")
	}
	inSharedCondition := top.place == "multiprocessing.synchronize.wait" && s.isSharedSemaphore(st.awaited)
	switch awaited := s.classOf(st.awaited); {
	case s.joinWait(st, wait), s.importWait(st, wait):
	case inCondition && s.futuresWait(st, wait):
	case object != 0 && inCondition, object != 0 && inSharedCondition:
		s.primitiveWait(st, wait, p, object)
	case object != 0 && p.kind == report.WaitSend && s.isSharedSemaphore(st.awaited):
		s.primitiveWait(st, wait, p, object)
		s.addReaders(wait, object)
	case awaited.is(typeSimpleQueue):
		s.primitiveWait(st, wait, primitive{kind: report.WaitReceive, noun: "queue"}, st.awaited)
	case awaited.is(typeSemLock):
		s.sharedLockWait(st, wait)
	case awaited.is(typeLock):
		s.primitiveWait(st, wait, primitive{kind: report.WaitLock, noun: "lock"}, st.awaited)
	case awaited.is(typeRLock):
		wait.Kind, wait.Address, wait.Object = report.WaitLock, report.Address(st.awaited), s.label(st, st.awaited, "RLock")
		s.setOwner(st, wait, s.word(st.awaited+s.header+8))
	case awaited.is(bufferTypes...):
		wait.Kind, wait.Address, wait.Object = report.WaitLock, report.Address(st.awaited), "the lock of a file object"
		s.setOwner(st, wait, s.word(st.awaited+s.header+bufferOwner))
	default:
		return nil
	}
	return wait
}

// setOwner takes the ident that a lock records.
func (s *survey) setOwner(st *strand, wait *report.Wait, ident uint64) {
	switch owner := s.byIdent[ident]; {
	case owner != nil:
		wait.Holder, wait.Confirmed = owner.TID, true
	case ident == 0 || !st.Still:
	case s.host.Forked:
		wait.Lost = "its owner is not in this process: a fork copies a lock, but not the thread that holds it"
	default:
		wait.Lost = "its owner has exited"
	}
}

// joinWait recognises a wait for a thread's end, in join or at the interpreter's exit.
func (s *survey) joinWait(st *strand, wait *report.Wait) bool {
	var thread uint64
	switch top := st.scopes[0]; top.place {
	case "threading.join", "threading._wait_for_tstate_lock":
		if thread = top.local("self"); st.innermost("concurrent.futures.thread._python_exit") != nil {
			wait.Detail = "the interpreter cannot exit before every task of a ThreadPoolExecutor has ended"
		}
	case "threading._shutdown":
		wait.Detail = "the interpreter cannot exit before every thread that is not a daemon has ended"
		for _, object := range s.threadObjects(s.in.main) {
			end := cmp.Or(s.attribute(object, "_tstate_lock"), s.attribute(object, "_os_thread_handle"), s.attribute(object, "_handle"))
			if s.ownsFutex(end, st.Futex) {
				thread = object
			}
		}
	}
	if thread == 0 {
		wait.Detail = ""
		return false
	}
	s.join(wait, thread)
	wait.Confirmed = wait.Holder != 0
	return true
}

func (s *survey) join(wait *report.Wait, thread uint64) {
	wait.Kind, wait.Address, wait.Object = report.WaitJoin, report.Address(thread), "the thread "+s.text(s.attribute(thread, "_name"))
	if target := s.byIdent[s.natural(s.attribute(thread, "_ident"))]; target != nil {
		wait.Holder = target.TID
	}
}

func (s *survey) importWait(st *strand, wait *report.Wait) bool {
	lock := st.scopes[0].local("self")
	if s.typeOf(lock) != "_ModuleLock" || st.awaited != s.attribute(lock, "wakeup") {
		return false
	}
	wait.Kind, wait.Address, wait.Object = report.WaitOnce, report.Address(lock), "the import of "+s.text(s.attribute(lock, "name"))
	s.setOwner(st, wait, s.natural(s.attribute(lock, "owner")))
	return true
}

// primitiveWait fills in a wait for a lock, queue, event, future or the like.
func (s *survey) primitiveWait(st *strand, wait *report.Wait, p primitive, object uint64) {
	wait.Kind, wait.Address, wait.Object = p.kind, report.Address(object), s.label(st, object, p.noun)
	switch p.kind {
	case report.WaitLock:
		s.addHolders(st, wait, object)
		return
	case report.WaitFuture:
		s.addCompleters(st, wait, object, 0)
		s.noteFailedWork(st, wait)
		return
	case report.WaitSemaphore:
		s.addHolders(st, wait, object)
	case report.WaitSend:
		if size := s.natural(cmp.Or(s.attribute(object, "maxsize"), s.attribute(object, "_maxsize"))); size > 0 {
			wait.Detail = fmt.Sprintf("it is full, with a maxsize of %d", size)
		}
	case report.WaitGroup:
		if count := s.natural(cmp.Or(s.attribute(object, "unfinished_tasks"), s.attribute(object, "_unfinished_tasks"))); count > 0 {
			wait.Detail = fmt.Sprintf("task_done is yet to be called for %d of its items", count)
		}
	case report.WaitBarrier:
		if arrived := s.natural(s.attribute(object, "_count")); arrived > 0 {
			wait.Detail = fmt.Sprintf("%d of %d have arrived", arrived, s.natural(s.attribute(object, "_parties")))
		}
	}
	s.addWakers(st, wait, release{object, p.kind})
	s.noteFailedWork(st, wait)
}

// otherWait explains a sleep or a wait for a descriptor that stands for something else.
func (s *survey) otherWait(st *strand) *report.Wait {
	wait := *st.Wait
	if p, object := s.primitiveOf(st); object != 0 && p.kind == report.WaitReceive {
		wait.Kind, wait.Address, wait.Object, wait.Confirmed = p.kind, report.Address(object), s.label(st, object, p.noun), false
		return &wait
	}
	if len(st.Peers) > 0 {
		s.addPeers(st, &wait, st.Peers)
		return &wait
	}
	if wait.Kind == report.WaitChild {
		return nil
	}
	for _, sc := range st.plumbing() {
		if sc.place == "subprocess._wait" || sc.place == "multiprocessing.process.join" {
			return s.polledWait(st, sc.local("self"), wait.Timed)
		}
	}
	if wait.Kind != report.WaitSleep {
		return nil
	}
	// A loop that sleeps until a child, a thread or a future has ended waits for that.
	top := st.scopes[0]
	for _, u := range top.repeated(top.offset) {
		if receiver, name, _ := s.method(top, u); name == "poll" || name == "is_alive" || name == "done" {
			if polled := s.polledWait(st, receiver, true); polled != nil {
				return polled
			}
		}
	}
	if wait.Periodic = len(top.repeated(top.offset)) > 0; wait.Periodic {
		return &wait
	}
	return nil
}

func (s *survey) polledWait(st *strand, object uint64, timed bool) *report.Wait {
	wait := &report.Wait{Timed: timed}
	switch c := s.classOf(object); {
	case c.is("subprocess.Popen", "multiprocessing.process.BaseProcess"):
		wait.Kind = report.WaitChild
		s.addProcess(wait, object)
	case c.is("threading.Thread"):
		s.join(wait, object)
	case c.is("concurrent.futures._base.Future"):
		s.primitiveWait(st, wait, primitive{kind: report.WaitFuture, noun: "future"}, object)
	}
	if wait.Holder+len(wait.Processes)+len(wait.Releasers) == 0 {
		return nil
	}
	return wait
}

// addReaders links a wait for room in a multiprocessing queue to the processes that have its pipe.
func (s *survey) addReaders(wait *report.Wait, queue uint64) {
	if pipe := s.host.Descriptor(int(s.natural(s.attribute(queue, "_writer", "_handle"))), true); pipe != nil {
		wait.Processes = pipe.Processes
	}
}
