package waits

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/report"
)

// Bounds on the search for releasers in one process.
const (
	maxResources  = 64
	maxSuspects   = 96
	suspectsAlike = 8 // of the threads that stand at one place
)

// A Thread is what the search for releasers needs of one.
type Thread struct {
	*report.Thread
	Frames []unwind.Frame
	// Registers holds the values of those that are known.
	Registers []uint64
}

// A suspect is a thread whose memory and code are searched.
type suspect struct {
	Thread
	roots, pointers []uint64
	positions       []position
	// turn holds the instructions of the timer loop that it is in; it is nil for a thread in none.
	turn map[uint64]bool
}

// A finder looks for the releasers of one process's waits.
type finder struct {
	*Scene
	*code
	threads  []Thread
	suspects []*suspect
	// frames holds the part of each suspect's stack that its calls use.
	frames []span
	// found holds the releasers of each futex that has been searched for.
	found map[report.Address][]report.Releaser
}

// FindReleasers completes the waits of p's threads whose resource names no owner. It looks for the threads whose
// registers, stack or code refer to the resource, and for whether the code that they have yet to run would release it.
func (s *Scene) FindReleasers(ctx context.Context, p *Process, threads []Thread) {
	f := &finder{Scene: s, code: newCode(p), threads: threads, found: map[report.Address][]report.Releaser{}}
	f.chooseSuspects()
	for _, t := range f.suspects {
		if t.turn = f.timerLoop(t); t.turn != nil {
			t.Wait.Periodic = true
		}
		if ctx.Err() != nil {
			return
		}
	}
	for _, t := range f.suspects {
		if ctx.Err() != nil {
			return
		}
		switch w := t.Wait; {
		case w == nil && t.State == "R", w != nil && w.Kind == report.WaitSleep:
			f.pollingLoop(t)
		case w == nil || w.Holder != 0 || w.Lost != "" || w.Releasers != nil:
		case w.Kind == report.WaitJoin && w.Address != 0:
			w.Holder = f.stackOwner(uint64(w.Address))
		case w.Kind == report.WaitSocket && slices.Contains(w.Processes, p.PID):
			w.Releasers = f.pollers(t)
		case f.readsOwnDescriptor(t):
			w.Releasers = f.feeders(t)
		case f.isNativeFutex(t.Thread) && len(f.found) < maxResources:
			if _, known := f.found[w.Address]; !known {
				f.found[w.Address] = f.referrers(t)
			}
		}
	}
	for _, t := range threads {
		if w := t.Wait; w != nil && w.Holder == 0 && w.Releasers == nil && f.isNativeFutex(t) {
			w.Releasers, w.OnStack = f.found[w.Address], f.stackSpan(t).has(uint64(w.Address)) && !f.isThreadLocal(t)
		}
	}
}

// chooseSuspects takes a few threads from each place: the first thread, and then those of the rarer places.
func (f *finder) chooseSuspects() {
	count, rank := map[uint64]int{}, map[int]int{}
	for _, t := range f.threads {
		var place uint64
		for _, frame := range t.Frames {
			place = place*31 + frame.PC
		}
		if count[place]++; count[place] <= suspectsAlike && len(t.Frames) > 0 {
			f.suspects, rank[t.TID] = append(f.suspects, &suspect{Thread: t}), count[place]
		}
	}
	slices.SortStableFunc(f.suspects, func(a, b *suspect) int { return cmp.Compare(rank[a.TID], rank[b.TID]) })
	f.suspects = f.suspects[:min(len(f.suspects), maxSuspects)]
	for _, t := range f.suspects {
		f.frames = append(f.frames, span{t.Frames[0].SP, t.Frames[len(t.Frames)-1].SP})
	}
}

// isNativeFutex reports whether t sleeps on an object of native code's. An interpreter's locks are its own reader's to explain.
func (f *finder) isNativeFutex(t Thread) bool {
	if t.Wait.Address == 0 || t.Wait.Kind == report.WaitGIL || t.Wait.Kind == report.WaitJoin {
		return false
	}
	for _, frame := range t.Frames {
		if m, _ := f.Space.Find(frame.PC); !isLibc(m.Path) {
			return !f.isInterpreter(frame.PC)
		}
	}
	return false
}

// isThreadLocal reports whether t's futex lies above its outermost frame, among its thread-local variables.
func (f *finder) isThreadLocal(t Thread) bool {
	return len(t.Frames) == 0 || uint64(t.Wait.Address) > t.Frames[len(t.Frames)-1].SP
}

func (f *finder) read(t *suspect) *suspect {
	if t.roots == nil {
		t.roots = f.roots(t.Thread)
		t.pointers, t.positions = f.pointers(t.roots, f.stackSpan(t.Thread), f.frames), f.positions(t.Frames)
	}
	return t
}

// The calls that end each kind of wait, by words in their mangled names.
var (
	unlockCalls = []string{"mutex_unlock", "rwlock_unlock", "mtx_unlock", "5mutex6unlock", "unlock_shared", "mutex_base6unlock"}
	lockCalls   = []string{"mutex_lock", "mutex_timedlock", "_rdlock", "_wrlock", "mtx_lock", "5mutex4lock", "11lock_shared", "mutex_base4lock"}
	signalCalls = []string{
		"cond_signal", "cond_broadcast", "cnd_signal", "cnd_broadcast", "notify_one", "notify_all", "set_value", "sem_post",
		"atomic_notify", "syscall", "6unpark", "Sender$LT$T$GT$4send", "SyncWaker6notify",
	}
)

// wouldRelease reports whether the code that t has yet to run makes a call that ends a wait of this kind.
func (f *finder) wouldRelease(t *suspect, w *report.Wait) bool {
	s := search{code: f.code, goal: callTo(signalCalls...)}
	// What a timer loop signals at every turn is evidently not this, unless there is nothing else in the object to signal.
	if w.Kind != report.WaitLock && !f.standsAlone(w) {
		s.skips = func(op unwind.Op) bool { return t.turn[op.PC] }
	}
	switch w.Kind {
	case report.WaitEvent:
		s.goal = func(op unwind.Op, callee string) bool {
			return callTo(signalCalls...)(op, callee) && !f.signalsAnother(t, op, w)
		}
	case report.WaitBarrier:
		s.goal = callTo("barrier_wait")
	case report.WaitSemaphore:
		s.goal = callTo("sem_post")
	case report.WaitLock:
		// A holder comes to an unlock before any lock. If it waits for a lock itself, or on a condition, one unlock is for that.
		unlocks, needed := map[uint64]bool{}, 1
		if t.Wait != nil && slices.Contains([]report.WaitKind{report.WaitLock, report.WaitEvent}, t.Wait.Kind) {
			needed++
		}
		s.barrier, s.goal = callTo(lockCalls...), func(op unwind.Op, callee string) bool {
			if callTo(unlockCalls...)(op, callee) {
				unlocks[op.PC] = true
			}
			return len(unlocks) == needed
		}
	}
	return s.reaches(t.positions)
}

// signalsAnother reports whether a call of t's is for a condition variable that another thread waits on, and not for w's.
// One object often has both that of a logger, which every thread signals, and others.
func (f *finder) signalsAnother(t *suspect, op unwind.Op, w *report.Wait) bool {
	hits := func(w *report.Wait) bool {
		if w == nil || w.Kind != report.WaitEvent || w.Address == 0 {
			return false
		}
		base := uint64(w.Address) - uint64(op.Field)
		return pointsInto(t.pointers, span{base - largestPrimitive + 1, base + 1})
	}
	isOthers := func(other *suspect) bool { return hits(other.Wait) }
	return op.Field > 0 && !hits(w) && slices.ContainsFunc(f.suspects, isOthers)
}

// standsAlone reports whether the resource is a variable of its own, and no field of a larger one.
func (f *finder) standsAlone(w *report.Wait) bool {
	_, offset, named := f.Space.Object(uint64(w.Address))
	return named && offset < largestPrimitive
}

// referrers returns the threads that refer to the resource for which waiter waits.
func (f *finder) referrers(waiter *suspect) (releasers []report.Releaser) {
	w, refers := waiter.Wait, f.referenceTest(waiter)
	// Nothing says where an object on a stack begins. A pointer further off counts only with code that would end the wait.
	const largeOnStack = 256
	var enclosing span
	if address := uint64(w.Address); f.stackOwner(address) != 0 {
		enclosing = span{address - largeOnStack, address}
	}
	for _, t := range f.suspects {
		if t.Wait != nil && t.Wait.Address == w.Address {
			continue
		}
		near := refers(f.read(t))
		mayRefer := near || pointsInto(t.pointers, enclosing)
		switch {
		case mayRefer && f.wouldRelease(t, w):
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidenceWakes})
		case near:
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidenceRefers})
		}
	}
	return releasers
}

// referenceTest returns a test of whether a thread refers to the resource for which waiter waits.
func (f *finder) referenceTest(waiter *suspect) func(*suspect) bool {
	const nearOnStack = 96
	address := uint64(waiter.Wait.Address)
	if f.stackOwner(address) != 0 {
		return func(t *suspect) bool { return pointsInto(t.pointers, span{address - nearOnStack, address + 4}) }
	}
	_, _, named := f.Space.Object(address)
	object, handles := f.object(address), f.handles(waiter)
	isGlobal := named || !f.isHeap(address)
	return func(t *suspect) bool {
		shares := slices.ContainsFunc(handles, func(h uint64) bool { return pointsInto(t.pointers, span{h, h + 1}) })
		if shares || pointsInto(t.pointers, object) {
			return true
		}
		return isGlobal && f.mentions(t.positions, object)
	}
}

// handles is for a futex that only stands in for the resource: a parked Rust thread's own, or one from libc++'s table.
// It returns the pointers in the waiter's innermost frames, of which one is the resource's.
func (f *finder) handles(waiter *suspect) (pointers []uint64) {
	const frames, most = 8, 64
	inner := waiter.Frames[:min(len(waiter.Frames), frames)]
	isUnder := func(word string) bool {
		return slices.ContainsFunc(inner[:min(len(inner), 4)], func(frame unwind.Frame) bool {
			return strings.Contains(f.callee(unwind.Op{Target: frame.PC - 1}), word)
		})
	}
	var isHandle func(word uint64) bool
	switch {
	case isUnder("4park"):
		// A channel or scope keeps the thread that it must wake. What only lies stale on the stack does not.
		parker := f.object(uint64(waiter.Wait.Address))
		isHandle = func(word uint64) bool { return f.isAllocated(word) && f.leadsTo(word, parker) }
	case isUnder("libcpp_atomic_wait"):
		isHandle = func(word uint64) bool { return f.isAllocated(word) || inAny(f.frames, word) }
	default:
		return nil
	}
	stack, tried := f.stackSpan(waiter.Thread), map[uint64]bool{}
	for _, word := range f.words(span{stack.start, min(stack.end, stack.start+threadBytes, max(stack.start, inner[len(inner)-1].SP))}) {
		if !tried[word] && len(pointers) < most && isHandle(word) {
			pointers = append(pointers, word)
		}
		tried[word] = true
	}
	return pointers
}

// isAllocated reports whether address lies on the heap, and not in a thread's stack, whose mapping looks the same.
func (f *finder) isAllocated(address uint64) bool {
	m, _ := f.Space.Find(address)
	isStack := func(frames span) bool { return span{m.Start, m.End}.has(frames.start) }
	return f.isHeap(address) && !slices.ContainsFunc(f.frames, isStack)
}

// leadsTo reports whether a few pointers lead from the object at start into the goal.
func (f *finder) leadsTo(start uint64, goal span) bool {
	const mostObjects, largest = 32, 1024
	objects := []uint64{start}
	for i := 0; i < len(objects); i++ {
		if goal.has(objects[i]) {
			return true
		}
		size := f.chunkSize(objects[i])
		for _, word := range f.words(span{objects[i], objects[i] + min(size, largest)}) {
			if len(objects) < mostObjects && f.isAllocated(word) && !slices.Contains(objects, word) {
				objects = append(objects, word)
			}
		}
	}
	return false
}

// stackOwner returns the thread whose stack holds address, or 0. Every libc keeps there, too, the word that a join sleeps on.
func (f *finder) stackOwner(address uint64) (tid int) {
	m, _ := f.Space.Find(address)
	var nearest uint64
	for _, t := range f.threads {
		if len(t.Frames) > 0 && t.Frames[0].SP >= max(m.Start, nearest) && t.Frames[0].SP <= address {
			tid, nearest = t.TID, t.Frames[0].SP
		}
	}
	return tid
}

// pollers returns the threads that have the other end of waiter's socket in a struct pollfd on their stacks.
func (f *finder) pollers(waiter *suspect) (releasers []report.Releaser) {
	peers := f.PeersOfThread(f.Process, waiter.TID)
	isEntry := func(word uint64) bool {
		events := word >> 32 & 0xffff
		return events&unix.POLLIN != 0 && events < 1<<4 && word>>48 < 1<<6 && slices.Contains(peers, int(uint32(word)))
	}
	for _, t := range f.suspects {
		if t != waiter && slices.ContainsFunc(f.read(t).roots, isEntry) {
			releasers = append(releasers, report.Releaser{TID: t.TID, Evidence: report.EvidencePolls})
		}
	}
	return releasers
}
