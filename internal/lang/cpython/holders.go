package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// maxWrappers bounds the context managers inside each other through which a lock is found.
const maxWrappers = 4

// Fields of a SemLock, counted from the end of the object header.
const (
	semLockHandle = 0
	semLockCount  = 16 // how often this process has taken it
	semLockMax    = 20
)

var lockClasses = []string{
	typeLock, typeSemLock, "threading.Semaphore", "asyncio.locks.Lock", "asyncio.locks.Semaphore",
}

// A hold says that a strand has taken a lock or a permit.
type hold struct {
	*strand
	// inBlock says that a with block shows it. Otherwise an acquire stands earlier in a function, and may have failed.
	inBlock bool
}

// lockIn returns the lock or semaphore that an object is or stands for, or 0.
func (r *reader) lockIn(object uint64) uint64 {
	if r.isInstance(object, "threading.Condition", "asyncio.locks.Condition", "multiprocessing.synchronize.Condition") {
		object = r.attribute(object, "_lock")
	}
	if r.isInstance(object, "multiprocessing.synchronize.SemLock") {
		object = r.attribute(object, "_semlock")
	}
	if !r.isInstance(object, lockClasses...) {
		return 0
	}
	return object
}

// findHolds records the locks that a strand holds. Python's plain locks have no owner field.
func (s *survey) findHolds(st *strand) {
	// A wait on a condition gives up its lock, though the with block is still open.
	var givenUp uint64
	if sc := st.innermost("threading.wait", "asyncio.locks.wait", "multiprocessing.synchronize.wait"); sc != nil {
		givenUp = s.lockIn(sc.local("self"))
	}
	add := func(lock uint64, inBlock bool) {
		known := s.holders[lock]
		listed := len(known) > 0 && known[len(known)-1].strand == st
		if lock == givenUp || listed {
			return
		}
		s.holders[lock] = append(known, hold{st, inBlock})
		if s.typeOf(lock) == typeSemLock && s.int32(lock+s.header+semLockCount) > 0 && st.TID != 0 {
			s.result.HeldSemaphores[s.word(lock+s.header+semLockHandle)] = st.TID
		}
	}
	for _, sc := range st.scopes {
		s.locksOf(sc, 0, add)
	}
	// A generator that was left in the middle of a with block keeps its lock for whoever keeps the generator.
	for _, sc := range st.scopes {
		for _, value := range sc.values {
			if name := s.typeOf(value); name == "generator" || name == "async_generator" {
				s.locksOfGenerator(value, 1, add)
			}
		}
	}
}

func (s *survey) locksOf(sc *scope, depth int, add func(lock uint64, inBlock bool)) {
	for _, manager := range s.contexts(sc) {
		s.locksOfManager(manager, depth, add)
	}
	if plumbingModules[sc.module] {
		return
	}
	var taken []uint64
	before, _ := sc.split(sc.offset)
	for _, u := range before {
		if len(u.path) == 0 || !slices.Contains([]string{"acquire", "release"}, u.path[len(u.path)-1]) {
			continue
		}
		receiver, name, _ := s.method(sc, u)
		lock := s.lockIn(receiver)
		taken = slices.DeleteFunc(taken, func(other uint64) bool { return other == lock })
		// The call on the current line may be the one that waits.
		if lock != 0 && name == "acquire" && s.line(site{sc.code, u.offset}) != s.line(sc.site) {
			taken = append(taken, lock)
		}
	}
	for _, lock := range taken {
		add(lock, false)
	}
}

func (s *survey) locksOfGenerator(generator uint64, depth int, add func(uint64, bool)) {
	for _, sc := range s.suspended(generator) {
		s.locksOf(sc, depth, add)
	}
}

func (s *survey) locksOfManager(manager uint64, depth int, add func(uint64, bool)) {
	switch c, lock := s.classOf(manager), s.lockIn(manager); {
	case lock != 0:
		add(lock, true)
	case depth == maxWrappers:
	case c.is("contextlib._GeneratorContextManagerBase"):
		s.locksOfGenerator(s.attribute(manager, "gen"), depth+1, add)
	case c.is("contextlib._BaseExitStack"):
		for _, pair := range s.items(s.attribute(manager, "_exit_callbacks"), maxReleasers) {
			for _, callback := range s.items(pair, 2) {
				if self, _ := s.bound(callback); self != 0 {
					s.locksOfManager(self, depth+1, add)
				}
			}
		}
	default:
		// A class of the program's own holds what its __exit__ releases without taking it first.
		e := s.newEffects()
		e.call(c.member("__exit__"), manager, 1)
		e.call(c.member("__aexit__"), manager, 1)
		for _, r := range e.releases {
			if r.kind == report.WaitLock {
				add(r.object, true)
			}
		}
	}
}

// addHolders links a wait for a lock or a permit to those who hold it.
func (s *survey) addHolders(st *strand, wait *report.Wait, lock uint64) {
	holders := s.holders[lock]
	exclusive := wait.Kind == report.WaitLock
	if exclusive && len(holders) > 1 && len(holders) <= maxReleasers {
		if sure := slices.DeleteFunc(slices.Clone(holders), func(h hold) bool { return !h.inBlock }); len(sure) > 0 {
			holders = sure
		}
	}
	for _, h := range holders[:min(len(holders), maxReleasers)] {
		if exclusive && len(holders) > 1 {
			link(wait, h.strand, report.EvidenceWakes)
		} else {
			link(wait, h.strand, report.EvidenceHeld)
		}
	}
	if len(holders) > 0 {
		return
	}
	s.addWakers(st, wait, release{lock, report.WaitLock})
	// A lock that changes hands shows no holder for a moment.
	lasting := st.Still || st.task != 0
	switch {
	case len(wait.Releasers) > 0 || !lasting || wait.Shared || !exclusive:
	case s.host.Forked && st.task == 0:
		wait.Lost = "no thread of this process holds it: a fork copies a lock, but not the thread that holds it"
	default:
		wait.Detail = "nobody is inside a block that it guards, so it was probably never released"
	}
}

// isSharedSemaphore tells the semaphores of multiprocessing from its locks.
func (s *survey) isSharedSemaphore(object uint64) bool {
	return s.typeOf(object) == typeSemLock && s.int32(object+s.header+semLockMax) > 1
}

// sharedLockWait leaves the search for a holder in another process to the caller.
func (s *survey) sharedLockWait(st *strand, wait *report.Wait) {
	p := primitive{kind: report.WaitLock, noun: "multiprocessing lock"}
	if s.isSharedSemaphore(st.awaited) {
		p = primitive{kind: report.WaitSemaphore, noun: "multiprocessing semaphore"}
	}
	wait.Kind, wait.Shared, wait.Address, wait.Object = p.kind, true, report.Address(st.awaited), s.label(st, st.awaited, p.noun)
	s.result.AwaitedSemaphores[st.Futex] = append(s.result.AwaitedSemaphores[st.Futex], wait)
}
