package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// PoolWork says how far a pool has got with work that it was handed beforehand.
// Tasks that are submitted one at a time, as a poller's are, do not move it.
type PoolWork struct {
	// Batch tells one queue or map from another.
	Batch uint64
	// Left counts the tasks that wait, where they can be counted.
	Left int
	// Item changes with each item of a map; it is 0 between two.
	Item uint64
}

// PoolWork returns what the threads of concurrent.futures and multiprocessing know, by their ids.
func (in *Interpreter) PoolWork(mem *memory.Cache) map[int]PoolWork {
	if in == nil {
		return nil
	}
	r, found, lengths := newReader(mem, in.layout), map[int]PoolWork{}, map[uint64]int{}
	backlog := func(container uint64) PoolWork {
		if _, known := lengths[container]; !known {
			lengths[container] = len(r.items(container, maxEntries))
		}
		return PoolWork{Batch: container, Left: lengths[container]}
	}
	for tid, t := range in.Threads {
		// A forked worker has inherited frames, so the innermost counts.
		for i, c := range t.calls {
			if !slices.Contains(poolFunctions, bareName(r.function(c.code).name)) {
				continue
			}
			switch sc := r.scopeOf(c.frame); sc.place {
			case "concurrent.futures.thread._worker":
				found[tid] = backlog(sc.local("work_queue"))
			case "concurrent.futures.process.run":
				found[tid] = backlog(r.attribute(sc.local("self"), "pending_work_items"))
			case "multiprocessing.pool._handle_results":
				found[tid] = backlog(sc.local("cache"))
			case "multiprocessing.pool.worker":
				found[tid] = PoolWork{Batch: r.natural(sc.local("job")), Item: r.item(t.calls[:i])}
			case "concurrent.futures.process._process_worker":
				found[tid] = PoolWork{Batch: r.natural(r.attribute(sc.local("call_item"), "work_id")), Item: r.item(t.calls[:i])}
			default:
				continue
			}
			break
		}
	}
	return found
}

// poolFunctions spares the decoding of every other function on a stack.
var poolFunctions = []string{"_worker", "run", "_handle_results", "worker", "_process_worker"}

// item sums up the arguments of the task among a worker's calls, but for those that the task itself changes.
func (r *reader) item(calls []call) (sum uint64) {
	for _, c := range slices.Backward(calls) {
		sc := r.scopeOf(c.frame)
		if plumbingModules[sc.module] {
			continue
		}
		for i, value := range sc.values[:max(0, min(sc.arguments, len(sc.values)))] {
			isCell := value != r.word(sc.addr+r.frame.variables+8*uint64(i))&^referenceTags
			if !sc.assigned[i] && !isCell {
				sum = 31*sum + value + r.natural(value) // a number may take a freed one's place
			}
		}
		return sum
	}
	return 0
}
