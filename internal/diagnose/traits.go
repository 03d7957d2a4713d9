package diagnose

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// traits is all that diagnosis knows of a kind of wait.
type traits struct {
	// verb has a %s for the resource, and noun stands in for a resource without a name.
	verb, noun string
	// relation leads from the verb to the thread that was read to be at the other end.
	relation string
	// posture is that of a thread in such a wait, if no more is known.
	posture posture
	// needsThread says that only a thread or process ends it: not time, a device or a distant peer.
	needsThread bool
	// inMemory says that the resource is an object in the program's memory, not the kernel's.
	inMemory bool
	// exclusive says that the other end has taken something and must give it back.
	exclusive bool
	// forResult says that work was handed out, and that its end is awaited.
	forResult bool
	// advice is for a wait at which a trail ends, and cycleAdvice for a deadlock that has such a wait.
	advice, cycleAdvice string
}

const (
	signalAdvice    = "find who should signal it: that thread may have exited, or signalled too early"
	finishAdvice    = "release what the other one needs before waiting for it to end"
	handlerAdvice   = "the interrupted code probably holds it: call only async-signal-safe functions in a handler"
	ownerlessAdvice = "check whether this thread holds it already, or whether some path returns or ends without releasing it"
	stopAdvice      = "tell that thread to stop, and wake it, before joining it"
	nobodyAdvice    = "each side expects the other to act first: look for a lost wake-up, or a step that one of them skipped"
)

var traitsOf = map[report.WaitKind]traits{
	report.WaitLock: {
		verb: "waits for %s", noun: "a lock", relation: ", held by ", posture: engaged, needsThread: true, inMemory: true, exclusive: true,
	},
	report.WaitGIL: {
		verb: "waits for %s", noun: "the GIL", relation: ", held by ", posture: ticking, exclusive: true,
		cycleAdvice: "release the GIL before taking the native lock",
	},
	report.WaitOnce: {
		verb: "waits for %s", noun: "an initialization", relation: ", begun by ", posture: engaged, needsThread: true, inMemory: true, exclusive: true,
		cycleAdvice: "the initializer must not need its own result, nor wait for a thread that does",
	},
	report.WaitFileLock: {
		verb: "waits for the lock on %s", noun: "a file", relation: ", held by ", posture: engaged, needsThread: true, exclusive: true,
		advice: "end the process that holds the lock, or give each job its own file",
	},
	report.WaitJoin: {
		verb: "waits for %s to end", noun: "a thread", posture: engaged, needsThread: true, inMemory: true, forResult: true, cycleAdvice: finishAdvice,
	},
	report.WaitChild: {
		verb: "waits for %s to exit", noun: "a child", posture: paused, needsThread: true, cycleAdvice: finishAdvice,
	},
	report.WaitFuture: {
		verb: "waits for the result of %s", noun: "a future", relation: ", from ", posture: engaged, needsThread: true, inMemory: true, forResult: true,
		advice:      "find what should set the result: that work may have been dropped, have failed, or still be in a queue",
		cycleAdvice: "do not wait for work that needs the waiter's own thread or lock",
	},
	report.WaitGroup: {
		verb: "waits on %s", noun: "a group of tasks", relation: ", for ", posture: engaged, needsThread: true, inMemory: true, forResult: true,
		advice: "its count never reached zero: find the task that ended without counting itself off, or never ran", cycleAdvice: finishAdvice,
	},
	report.WaitBarrier: {
		verb: "waits at %s", noun: "a barrier", relation: ", for ", posture: engaged, needsThread: true, inMemory: true,
		advice:      "every member must reach it equally often: find the one that left early, or was never started",
		cycleAdvice: "release what the other members need before waiting for them",
	},
	report.WaitEvent: {
		verb: "waits on %s", noun: "an event", relation: ", for ", needsThread: true, inMemory: true, advice: signalAdvice,
	},
	report.WaitSemaphore: {
		verb: "waits on %s", noun: "a semaphore", relation: ", held by ", needsThread: true, inMemory: true,
		advice: "find who should post it: a path that takes a permit may not give it back", cycleAdvice: "do not wait for a permit while holding what its holder needs",
	},
	report.WaitReceive: {
		verb: "waits for an item from %s", noun: "a queue", relation: ", fed by ", needsThread: true, inMemory: true,
		advice: "find who should fill or close it: that thread may have exited, or never started",
	},
	report.WaitSend: {
		verb: "waits for room in %s", noun: "a queue", relation: ", emptied by ", posture: engaged, needsThread: true, inMemory: true,
		advice: "nobody takes from it any more: stop the sender when its receiver leaves", cycleAdvice: "take from the queue while its senders run",
	},
	report.WaitFlag: {
		verb: "polls %s", noun: "a variable", relation: ", set by ", posture: ticking, advice: "find who should set it",
		cycleAdvice: "do not poll for another thread while holding what it needs",
	},
	report.WaitPipeRead: {
		verb: "waits to read %s", noun: "a pipe", relation: ", whose write end is open in ", posture: paused, needsThread: true,
		cycleAdvice: "close the pipe's write end in every process that will not write to it",
	},
	report.WaitPipeWrite: {
		verb: "waits for room in %s", noun: "a pipe", relation: ", whose read end is open in ", posture: engaged, needsThread: true,
		cycleAdvice: "read the pipe while its writer runs, not after waiting for it",
	},
	report.WaitFIFO: {
		verb: "waits to open %s", noun: "a FIFO", relation: ", for ", posture: paused, needsThread: true,
		advice: "opening a FIFO blocks until both ends are open: start the other side first, or find why it never opened it",
	},
	report.WaitClosed: {
		verb: "waits on %s (it has since been closed)", noun: "a descriptor", relation: ", for ", posture: paused,
		advice: "close does not wake a thread that is blocked on the descriptor: use shutdown on a socket, or close a pipe's other end",
	},
	report.WaitStdin: {
		verb: "waits for an answer on standard input", posture: paused, needsThread: true,
		advice: "nobody answers in CI: turn the prompt off, or run it with </dev/null",
	},
	report.WaitSocket: {
		verb: "waits on %s", noun: "a socket", relation: ", whose other end is in ", posture: paused,
		advice:      "check the other end of the connection, and give the call a time-out",
		cycleAdvice: "check the protocol: each side expects the other to act first",
	},
	report.WaitFile:   {verb: "waits on %s", noun: "a file", relation: ", whose other end is in ", posture: paused},
	report.WaitPoll:   {verb: "waits on %s", noun: "its descriptors", relation: ", whose other end is in "},
	report.WaitSleep:  {verb: "sleeps", posture: ticking, advice: "if it sleeps in a loop, find what the loop checks; if not, shorten the sleep or raise the limit"},
	report.WaitSignal: {verb: "waits for a signal", needsThread: true, advice: "only a signal ends this wait: find who should send it"},
	report.WaitGPU:    {verb: "waits on %s", noun: "the GPU", posture: paused},
}

func (t *thread) traits() traits { return traitsOf[t.wait.Kind] }

// A library wait is one that the kernel sees only as a futex, and that the calls around it tell apart.
type libraryWait struct {
	kind  report.WaitKind
	noun  string
	calls []string
}

// libraryWaits is in order of precedence: the first are built on the later.
var libraryWaits = []libraryWait{
	{report.WaitJoin, "a test", []string{rustHarness, "testing.(*T).Run"}},
	{report.WaitJoin, "a thread", []string{"thread::join", "JoinHandle<T>::join", "JoinInner<T>::join"}},
	{report.WaitGroup, "the scope of threads", []string{rustScope}},
	{report.WaitOnce, "the initialization of a static", []string{"__cxa_guard_acquire"}},
	{report.WaitOnce, "the initialization", []string{"pthread_once", "::call_once<", "__call_once", "Once::call", "Once>::call"}},
	{report.WaitFuture, "the future", []string{"__future_base", "__atomic_futex_unsigned", "__assoc_sub_state", "__assoc_state"}},
	{report.WaitGroup, "the latch", []string{"::latch::"}},
	{report.WaitBarrier, "the barrier", []string{"::barrier<", "__barrier_base", "__tree_barrier", "Barrier::wait", "Barrier>::wait"}},
	{report.WaitSemaphore, "the semaphore", []string{"counting_semaphore<", "__atomic_semaphore"}},
	{report.WaitLock, "the lock", []string{"__shared_mutex_base::lock", "shared_timed_mutex::lock", "timed_mutex::lock"}},
	{report.WaitSend, "the channel", []string{"Sender<T>::send", "Channel<T>::send"}},
	{report.WaitReceive, "the channel", []string{"Receiver<T>::recv", "Channel<T>::recv"}},
}

const rustHarness, rustScope = "test::console::run_tests_console", "thread::scoped::scope"

// classify returns a thread's wait: what capture read, made exact by the stack, or else what the stack alone shows.
func classify(t *thread, of *stackFacts) report.Wait {
	var w report.Wait
	if t.Wait != nil {
		w = *t.Wait
	} else if t.State == "S" {
		w = waitOnStack(t)
	}
	// Such a wait may be a short sleep or a spin as well as a futex.
	if omp := of.openMP; omp.Kind != "" && w.Holder == 0 {
		if omp.Kind == report.WaitBarrier && w.Kind == report.WaitLock {
			omp.Kind, omp.Object = report.WaitLock, openMPLock
		}
		w.Kind, w.Object, w.ForWork, w.Timed, w.Length = omp.Kind, omp.Object, omp.ForWork, false, 0
		return w
	}
	// Its time-outs are not the program's, and its futex stands in for many objects.
	if of.backsOff {
		w.Kind, w.Timed, w.Length, w.Address = report.WaitEvent, false, 0, 0
	}
	vague := w.Kind == report.WaitEvent || w.Kind == report.WaitLock || w.Kind == report.WaitSemaphore
	if known := of.library; known != nil && vague && w.Holder == 0 {
		w.Kind, w.Object = known.kind, known.noun
		switch {
		case known.kind == report.WaitJoin:
		case containsAny(w.Symbol, "__waiter_pool", "contention_table"):
		case w.Symbol != "":
			w.Object += " (" + w.Symbol + ")"
		case w.Address != 0:
			w.Object += " at " + w.Address.String()
		}
	}
	return w
}

// findLibraryWait looks at the calls inside the user's innermost one. An interpreter's waits are its reader's to name.
func findLibraryWait(library []report.Frame) *libraryWait {
	if i := slices.IndexFunc(library, func(f report.Frame) bool { return f.Language == "python" || f.Signal }); i >= 0 {
		library = library[:i]
	}
	const deepest = 24
	library = library[:min(len(library), deepest)]
	for i := range libraryWaits {
		if calls(library, libraryWaits[i].calls...) {
			return &libraryWaits[i]
		}
	}
	return nil
}

// waitOnStack is for a thread whose system call could not be read.
func waitOnStack(t *thread) report.Wait {
	switch inner := t.Frames[:min(len(t.Frames), 4)]; {
	case calls(inner, "pthread_mutex_lock", "pthread_rwlock_"):
		return report.Wait{Kind: report.WaitLock}
	case calls(inner, "pthread_join", "pthread_clockjoin", "thread::join"):
		return report.Wait{Kind: report.WaitJoin}
	case calls(inner, "pthread_cond_", "sem_wait"):
		return report.Wait{Kind: report.WaitEvent}
	case calls(inner, "waitpid", "wait4"), t.Wchan == "do_wait":
		return report.Wait{Kind: report.WaitChild}
	case calls(inner, "pause"):
		return report.Wait{Kind: report.WaitSignal}
	case calls(inner, "nanosleep"):
		return report.Wait{Kind: report.WaitSleep, Timed: true}
	}
	return report.Wait{}
}

const openMPLock = "an OpenMP lock or critical section"

// openMPWait returns the wait of a stack that ends in an OpenMP runtime. It goes by modules, as libgomp is shipped stripped.
func openMPWait(frames []report.Frame) report.Wait {
	first := slices.IndexFunc(frames, func(f report.Frame) bool { return !isSystem(f) })
	if first < 0 || !isOpenMP(frames[first]) {
		return report.Wait{}
	}
	caller := slices.IndexFunc(frames, func(f report.Frame) bool { return !isSystem(f) && !isOpenMP(f) })
	if caller < 0 {
		return report.Wait{Kind: report.WaitEvent, Object: "the next OpenMP region", ForWork: true}
	}
	locks := []string{"_critical", "_set_lock", "_set_nest_lock", "gomp_mutex_lock", "_ordered", "GOMP_atomic"}
	if calls(frames[:caller], locks...) || containsAny(frames[caller].Calls, locks...) {
		return report.Wait{Kind: report.WaitLock, Object: openMPLock}
	}
	return report.Wait{Kind: report.WaitBarrier, Object: "an OpenMP barrier"}
}

func isOpenMP(f report.Frame) bool {
	return containsAny(f.Module, "/libgomp", "/libomp.", "/libomp-", "/libiomp") ||
		strings.HasPrefix(f.Function, "GOMP_") || strings.HasPrefix(f.Function, "gomp_") || strings.HasPrefix(f.Function, "__kmp")
}

// isSystem reports whether f is in the C library, the C++ library or a sanitizer, which start threads and make system calls.
func isSystem(f report.Frame) bool {
	return containsAny(f.Module, "/libc.so", "/libc-", "/libpthread", "/ld-", "[vdso]", "/libstdc++", "/libc++", "/libasan", "/libtsan") ||
		slices.Contains([]string{"_start", "start_thread", "clone", "clone3", "__clone", "__clone3", "syscall"}, f.Function)
}
