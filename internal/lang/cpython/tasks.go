package cpython

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// MaxTasks is the most asyncio tasks that are read.
	MaxTasks = 10_000
	// longTurn is how long an event loop has been in one round of callbacks when it counts as held up.
	longTurn = 300 * time.Millisecond

	builtinFuture = "_asyncio.Future"
)

var (
	futureClasses = []string{builtinFuture, "asyncio.futures.Future"}
	taskClasses   = []string{"_asyncio.Task", "asyncio.tasks.Task"}
)

// A Task is a suspended asyncio task.
type Task struct {
	// Number is its place in [Waits.Tasks], from 1.
	Number int
	// Stack has its name and its frames.
	Stack *Thread
	Wait  *report.Wait
}

type taskSet struct {
	// strands has a task's own, or the thread that is running it.
	strands map[uint64]*strand
	objects []uint64 // of the suspended ones, in the order of their numbers
	loopOf  map[*strand]uint64
	loops   map[uint64]*eventLoop
	running map[uint64]*strand // by the address of each frame of each thread
}

// An eventLoop is one that a thread is running.
type eventLoop struct {
	thread *strand
	// until is the future or coroutine that it runs until, or 0.
	until uint64
	// polling says that it has nothing to run, and heldUp that a callback does not return.
	polling, heldUp bool
	// wakesSoon says that a timer will end its sleep.
	wakesSoon bool
}

// isAsleep reports whether a loop has had nothing to run for a while, and will stay asleep.
// One with a timer may have woken since its thread was looked at.
func (s *survey) isAsleep(l *eventLoop) bool {
	return l != nil && l.polling && l.thread.Still && !l.wakesSoon
}

// findTasks adds a strand for each task of a running loop. Those of other loops are added if something waits for them.
func (s *survey) findTasks() {
	module := s.imported(s.in.main, "asyncio.tasks")
	if module == 0 {
		return
	}
	s.tasks = taskSet{strands: map[uint64]*strand{}, loopOf: map[*strand]uint64{}, loops: map[uint64]*eventLoop{}, running: map[uint64]*strand{}}
	for _, st := range s.strands {
		s.findLoop(st)
	}
	var all []uint64
	registry := cmp.Or(s.attribute(module, "_scheduled_tasks"), s.attribute(module, "_all_tasks"))
	for _, reference := range s.items(s.attribute(registry, "data"), maxEntries) {
		all = append(all, s.word(reference+s.header))
	}
	for _, t := range s.in.Threads {
		all = append(all, s.listedTasks(t.state)...)
	}
	all = slices.DeleteFunc(all, func(task uint64) bool {
		return !s.isInstance(task, taskClasses...) || s.isDone(task) || s.hasStopped(s.loopOfFuture(task))
	})
	// Task-9 comes before Task-10.
	names := map[uint64]string{}
	for _, task := range all {
		names[task] = s.taskName(task)
	}
	slices.SortFunc(all, func(a, b uint64) int {
		return cmp.Or(len(names[a])-len(names[b]), cmp.Compare(names[a], names[b]), cmp.Compare(a, b))
	})
	if len(all) > MaxTasks {
		s.result.Err = fmt.Errorf("too many asyncio tasks: read %d of %d", MaxTasks, len(all))
	}
	for _, task := range all[:min(len(all), MaxTasks)] {
		s.strandOf(task)
	}
}

// listedTasks follows the ring in which, from 3.14, each thread state keeps its tasks.
// Its head is private, and is recognised by the task that points back to it.
func (s *survey) listedTasks(state uint64) (tasks []uint64) {
	const firstHead, lastHead, nodeAfterAwaited = 800, 1400, 32
	node := s.taskAwaited + nodeAfterAwaited
	for head := state + firstHead; s.minor >= 14 && head < state+lastHead; head += 8 {
		next := s.word(head)
		if next == head || s.word(next+8) != head || !s.isInstance(next-node, taskClasses...) {
			continue
		}
		for ; next != head && next != 0 && len(tasks) < maxEntries; next = s.word(next) {
			tasks = append(tasks, next-node)
		}
		break
	}
	return tasks
}

// findLoop records the innermost event loop that a thread runs.
func (s *survey) findLoop(st *strand) {
	l := &eventLoop{thread: st}
	var loop uint64
	for i, sc := range st.ownScopes() {
		s.tasks.running[sc.addr] = st
		switch self := sc.local("self"); {
		case sc.place == "asyncio.base_events._run_once" && loop == 0:
			loop, l.polling = self, i == 0 || st.scopes[i-1].module == "selectors"
			_, l.wakesSoon = s.number(sc.local("timeout"))
			began, known := s.number(sc.local("end_time"))
			l.heldUp = !l.polling && known && s.host.Now.Seconds()-began > longTurn.Seconds()
		case sc.place == "asyncio.base_events.run_until_complete" && l.until == 0:
			loop, l.until = cmp.Or(loop, self), sc.local("future")
		case sc.place == "asyncio.runners.run" && loop == 0: // a loop in C, such as uvloop
			loop, l.until = cmp.Or(s.attribute(self, "_loop"), sc.local("loop")), cmp.Or(sc.local("task"), sc.local("main"))
			l.polling, l.heldUp, l.wakesSoon = i == 0, i > 0 && st.Still, true
		}
	}
	if loop != 0 {
		s.tasks.loops[loop], s.tasks.loopOf[st] = l, loop
	}
}

// hasStopped reports whether a loop is known not to be running. Only asyncio's own loops can tell.
func (s *survey) hasStopped(loop uint64) bool {
	return s.tasks.loops[loop] == nil && s.isInstance(loop, "asyncio.base_events.BaseEventLoop")
}

func (s *survey) loopOfFuture(future uint64) uint64 {
	if s.isInstance(future, builtinFuture) {
		return s.word(future + s.header)
	}
	return s.attribute(future, "_loop")
}

// taskField reads one of the three neighbouring fields of a built-in task, or the attribute of one written in Python.
func (s *survey) taskField(task uint64, attribute string) uint64 {
	if !s.isInstance(task, builtinFuture) {
		return s.attribute(task, attribute)
	}
	return s.word(task + s.taskAwaited + 8*uint64(slices.Index([]string{"_fut_waiter", "_coro", "_name"}, attribute)))
}

func (s *survey) taskName(task uint64) string {
	name := s.taskField(task, "_name")
	if number := s.natural(name); number > 0 { // until somebody asks for it
		return "Task-" + strconv.FormatUint(number, 10)
	}
	return cmp.Or(s.text(name), "task")
}

// strandOf returns a task's strand, or the thread that is running it, or nil.
func (s *survey) strandOf(task uint64) *strand {
	const spare = 100 // for tasks that are waited for
	st, known := s.tasks.strands[task]
	if known || s.tasks.strands == nil || len(s.tasks.objects) >= MaxTasks+spare {
		return st
	}
	coroutine := s.taskField(task, "_coro")
	if st = s.tasks.running[s.frameOf(coroutine)]; st == nil && !s.isDone(task) {
		s.tasks.objects = append(s.tasks.objects, task)
		st = &strand{task: len(s.tasks.objects), scopes: s.suspended(coroutine)}
		s.strands, s.tasks.loopOf[st] = append(s.strands, st), s.loopOfFuture(task)
	}
	s.tasks.strands[task] = st
	return st
}

func (s *survey) linkTask(wait *report.Wait, task uint64) {
	link(wait, s.strandOf(task), report.EvidenceRecorded)
}

// loopWait is that of a thread that runs an event loop until a future is done, unless a callback holds it up.
func (s *survey) loopWait(st *strand) *report.Wait {
	l := s.tasks.loops[s.tasks.loopOf[st]]
	if l == nil || l.thread != st || l.heldUp || l.until == 0 {
		return nil
	}
	until := l.until
	if i := slices.IndexFunc(s.tasks.objects, func(task uint64) bool { return s.taskField(task, "_coro") == l.until }); i >= 0 {
		until = s.tasks.objects[i]
	}
	if !s.isInstance(until, futureClasses...) || s.tasks.strands[until] == st {
		return nil
	}
	wait := &report.Wait{}
	if s.futureWait(st, wait, until); st.innermost("asyncio.runners._cancel_all_tasks") != nil {
		wait.Detail = "asyncio.run has cancelled them, and one that swallows CancelledError never ends"
	}
	if !l.polling && slices.Contains(wait.Releasers, st.as(report.EvidenceRecorded)) {
		return nil
	}
	return wait
}

// linkLoop recognises the future of a run_coroutine_threadsafe whose loop has not yet started the task.
func (s *survey) linkLoop(st *strand, wait *report.Wait, future uint64) bool {
	if s.tasks.loops == nil || !s.isInstance(future, "concurrent.futures._base.Future") {
		return false
	}
	hasFuture := func(loop uint64) bool {
		return slices.ContainsFunc(s.items(s.attribute(loop, "_ready"), maxFutures), func(handle uint64) bool {
			callback := s.attribute(handle, "_callback")
			return s.typeOf(callback) == "function" && s.scopeOfCall(callback, 0).local("future") == future
		})
	}
	for loop, l := range s.tasks.loops {
		if hasFuture(loop) {
			wait.Detail = "its coroutine has yet to be started by the event loop"
			link(wait, l.thread, report.EvidenceRuns)
			return true
		}
	}
	if caller := len(st.plumbing()); caller < len(st.scopes) {
		for _, u := range st.scopes[caller].uses {
			if _, _, loop := s.method(st.scopes[caller], u); s.hasStopped(loop) && hasFuture(loop) {
				wait.Lost = "its coroutine was handed to an event loop that no thread runs"
				return true
			}
		}
	}
	return false
}

// number returns the value of a float or an int.
func (r *reader) number(object uint64) (float64, bool) {
	if r.typeOf(object) == "float" {
		return math.Float64frombits(r.word(object + r.header)), true
	}
	n, negative, ok := r.integer(object)
	if negative {
		return -float64(n), ok
	}
	return float64(n), ok
}
