package cpython

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// maxFutures bounds the futures of one wait, and maxChained those that stand for each other in a row.
const (
	maxFutures = 1024
	maxChained = 4
)

// idlePlaces are the functions in which the workers and helper threads of pools wait for work.
var idlePlaces = []string{
	"concurrent.futures.thread._worker",
	"concurrent.futures.process._process_worker",
	"concurrent.futures.process.wait_result_broken_or_wakeup",
	"multiprocessing.pool.worker",
	"multiprocessing.pool._handle_workers",
	"multiprocessing.pool._handle_tasks",
	"multiprocessing.pool._handle_results",
	"multiprocessing.queues._feed",
	"anyio._backends._asyncio.run",
	"distributed.threadpoolexecutor._worker",
	"torch.utils.data._utils.worker._worker_loop",
	"torch.utils.data._utils.pin_memory.do_one_step",
}

// isIdle reports whether a thread waits at its pool's idle place, and not in a task or for its result to be taken.
func (s *survey) isIdle(st *strand) bool {
	inner := st.scopes[:min(len(st.plumbing())+1, len(st.scopes))]
	at := slices.IndexFunc(inner, func(sc *scope) bool { return slices.Contains(idlePlaces, sc.place) })
	if at <= 0 {
		// A task that is a built-in function has no frame of its own.
		return at == 0 && s.isInstance(st.awaited, typeSimpleQueue)
	}
	_, callee, _ := strings.Cut(inner[at-1].place[len(inner[at-1].module):], ".")
	return slices.Contains([]string{"get", "wait", "recv", "_wait_for_updates"}, callee)
}

// pools says who is to complete the futures of concurrent.futures.
type pools struct {
	running map[uint64]*strand
	queued  map[uint64][]*strand // the workers of the pool in whose queue it lies
	remote  map[uint64]uint64    // the manager of the process pool that has it
	// jobs has the busy workers of multiprocessing's thread pools, by the number of their job.
	jobs map[uint64][]*strand
}

func (s *survey) findPools() *pools {
	if s.pools != nil {
		return s.pools
	}
	p := &pools{running: map[uint64]*strand{}, queued: map[uint64][]*strand{}, remote: map[uint64]uint64{}, jobs: map[uint64][]*strand{}}
	workers := map[uint64][]*strand{} // by their queue
	for _, st := range s.strands {
		for _, sc := range st.ownScopes() {
			switch sc.place {
			case "concurrent.futures.thread.run":
				p.running[s.attribute(sc.local("self"), "future")] = st
			case "concurrent.futures.thread._worker":
				workers[sc.local("work_queue")] = append(workers[sc.local("work_queue")], st)
			case "concurrent.futures.process.run":
				for _, item := range s.items(s.attribute(sc.local("self"), "pending_work_items"), maxEntries) {
					p.remote[s.attribute(item, "future")] = sc.local("self")
				}
			case "multiprocessing.pool.worker":
				if job := sc.local("job"); job != 0 && !s.isIdle(st) {
					p.jobs[s.natural(job)] = append(p.jobs[s.natural(job)], st)
				}
			}
		}
	}
	for queue, team := range workers {
		for _, item := range s.items(queue, maxEntries) {
			p.queued[s.attribute(item, "future")] = team
		}
	}
	s.pools = p
	return p
}

// futuresWait recognises concurrent.futures.wait and as_completed.
func (s *survey) futuresWait(st *strand, wait *report.Wait) bool {
	inner := strand{scopes: st.plumbing()}
	sc := inner.innermost("concurrent.futures._base.wait", "concurrent.futures._base.as_completed")
	if sc == nil {
		return false
	}
	wait.Address = report.Address(sc.local("waiter"))
	s.groupWait(st, wait, cmp.Or(sc.local("pending"), sc.local("not_done")), "futures", 0)
	return true
}

// groupWait fills in a wait for the futures or tasks in a container.
func (s *survey) groupWait(st *strand, wait *report.Wait, container uint64, noun string, depth int) {
	futures := slices.DeleteFunc(s.items(container, maxFutures), s.isDone)
	for _, future := range futures {
		s.addCompleters(st, wait, future, depth+1)
	}
	if depth == 0 {
		wait.Kind, wait.Object, wait.Detail = report.WaitGroup, "a group of "+noun, fmt.Sprintf("%d unfinished", len(futures))
	}
	if len(wait.Releasers)+len(wait.Processes) > 0 {
		wait.Lost = ""
	}
}

// addCompleters links a wait to whoever is to complete a future, a task or a pool's job.
func (s *survey) addCompleters(st *strand, wait *report.Wait, future uint64, depth int) {
	if depth > maxChained || len(wait.Releasers) == maxReleasers {
		return
	}
	p := s.findPools()
	switch source := s.sourceOf(future); {
	case s.isInstance(future, taskClasses...):
		s.linkTask(wait, future)
	case s.typeOf(future) == "_GatheringFuture":
		s.groupWait(st, wait, s.attribute(future, "_children"), "tasks", depth)
	case source != 0:
		s.addCompleters(st, wait, source, depth+1)
	case p.running[future] != nil:
		link(wait, p.running[future], report.EvidenceRuns)
	case p.queued[future] != nil:
		wait.Detail = fmt.Sprintf("it has not started: it is queued in a pool of %d", len(p.queued[future]))
		for _, worker := range p.queued[future][:min(len(p.queued[future]), maxReleasers)] {
			link(wait, worker, report.EvidenceMember)
		}
	case p.remote[future] != 0:
		for _, process := range s.items(s.attribute(p.remote[future], "processes"), maxFutures) {
			s.addProcess(wait, process)
		}
		s.linkCollector(wait, p.remote[future])
	case s.isInstance(future, "multiprocessing.pool.ApplyResult", "multiprocessing.pool.IMapIterator"):
		s.addPoolWorkers(wait, future)
	case s.linkLoop(st, wait, future):
	default:
		s.addWakers(st, wait, release{future, report.WaitFuture})
	}
}

// linkCollector links to the thread that takes in a process pool's results, if a callback holds it up.
func (s *survey) linkCollector(wait *report.Wait, thread uint64) {
	st := s.byIdent[s.natural(s.attribute(thread, "_ident"))]
	if st != nil && st.Still && st.innermost("concurrent.futures._base._invoke_callbacks", "multiprocessing.pool._set") != nil {
		link(wait, st, report.EvidenceRuns)
	}
}

func (s *survey) addPoolWorkers(wait *report.Wait, result uint64) {
	s.linkCollector(wait, s.attribute(result, "_pool", "_result_handler"))
	busy := s.pools.jobs[s.natural(s.attribute(result, "_job"))]
	for _, worker := range s.items(s.attribute(result, "_pool", "_pool"), maxFutures) {
		thread := s.byIdent[s.natural(s.attribute(worker, "_ident"))]
		switch {
		case thread == nil:
			s.addProcess(wait, worker)
		case len(busy) == 0:
			link(wait, thread, report.EvidenceMember)
		case slices.Contains(busy, thread):
			link(wait, thread, report.EvidenceRuns)
		}
	}
}

// sourceOf returns the future whose result another only copies, as those of run_in_executor,
// run_coroutine_threadsafe and shield do, or 0. The copy has a callback that cancels its source.
func (s *survey) sourceOf(future uint64) uint64 {
	for _, callback := range s.callbacks(future) {
		if s.typeOf(callback) != "function" {
			continue
		}
		switch s.callableName(callback) {
		case "_call_check_cancel":
			return s.scopeOfCall(callback, 0).local("source")
		case "_outer_done_callback":
			return s.scopeOfCall(callback, 0).local("inner")
		}
	}
	return 0
}

// callbacks returns those of a future, among other objects.
func (s *survey) callbacks(future uint64) []uint64 {
	const first, others, few = 8, 24, 8
	callbacks := s.items(s.attribute(future, "_done_callbacks"), few)
	pairs := s.attribute(future, "_callbacks")
	if s.isInstance(future, builtinFuture) {
		callbacks, pairs = append(callbacks, s.word(future+s.header+first)), s.word(future+s.header+others)
	}
	for _, pair := range s.items(pairs, few) {
		callbacks = append(callbacks, s.items(pair, 1)...)
	}
	return callbacks
}

func (s *survey) isDone(future uint64) bool {
	if s.isInstance(future, builtinFuture) {
		return s.int32(future+s.futureState) != 0
	}
	state := s.name(s.attribute(future, "_state"))
	return state != "PENDING" && state != "RUNNING"
}
