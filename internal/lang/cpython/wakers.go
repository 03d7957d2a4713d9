package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// maxCallDepth is how far calls that are yet to be made are followed, and maxCallees how many for one strand.
	maxCallDepth = 3
	maxCallees   = 128
	// maxSearchDepth and maxSearchedObjects bound a strand's search of the containers that it uses.
	maxSearchDepth     = 4
	maxSearchedObjects = 2048
)

// releasingMethods says what kind of wait each ends. Locks and semaphores count as one kind.
var releasingMethods = map[string]report.WaitKind{
	"put": report.WaitReceive, "put_nowait": report.WaitReceive,
	"get": report.WaitSend, "get_nowait": report.WaitSend,
	"task_done": report.WaitGroup,
	"set":       report.WaitEvent, "notify": report.WaitEvent, "notify_all": report.WaitEvent, "notifyAll": report.WaitEvent,
	"set_result": report.WaitFuture, // a timer that only expires futures is not what they wait for
	"release":    report.WaitLock,
	"wait":       report.WaitBarrier,
}

var awaitableClasses = func() []string {
	classes := slices.Concat(lockClasses, queueClasses, futureClasses)
	for _, p := range primitives {
		classes = append(classes, p.class)
	}
	return classes
}()

// A release ends one kind of wait for an object.
type release struct {
	object uint64
	kind   report.WaitKind
}

// effects gathers what the code that a strand has yet to run does to objects that can be waited for.
type effects struct {
	*reader
	releases []release
	taken    map[uint64]bool // locks that it would have to take before it released them
	callees  map[[2]uint64]bool
	// loose has the kinds of release that it makes on objects that are not known yet.
	// Those presumably come from the containers and objects in handled.
	loose   map[report.WaitKind]bool
	handled []uint64
}

func (s *survey) newEffects() *effects {
	return &effects{reader: s.reader, taken: map[uint64]bool{}, callees: map[[2]uint64]bool{}, loose: map[report.WaitKind]bool{}}
}

func (e *effects) scan(sc *scope, uses []use, depth int) {
	for _, u := range uses {
		receiver, name, value := e.method(sc, u)
		kind, releases := releasingMethods[name]
		awaitable := e.isAwaitable(receiver)
		// A variable of a loop holds another object each time. Any dict has a get, though.
		changes := sc.assigned[u.variable] && awaitable && len(sc.loops) > 0
		unknownReceiver := receiver == 0 || changes
		if releases && kind != report.WaitSend && unknownReceiver {
			e.loose[kind] = true
		}
		switch lock := e.lockIn(receiver); {
		case lock != 0 && name == "acquire":
			e.taken[lock] = true
		case lock != 0 && name == "release":
			if !e.taken[lock] {
				e.releases = append(e.releases, release{lock, kind})
			}
		case awaitable && releases:
			e.releases = append(e.releases, release{receiver, kind})
		case e.isAwaitable(value) || e.isContainer(value):
			e.handled = append(e.handled, value)
		case !awaitable && !e.isContainer(receiver):
			e.call(value, receiver, depth+1)
		}
		if e.isContainer(receiver) && kind != report.WaitReceive && name != "append" {
			e.handled = append(e.handled, receiver)
		}
	}
}

// call follows a call of a Python function or method. Anything else is passed over.
func (e *effects) call(function, self uint64, depth int) {
	if e.typeOf(function) == "method" {
		function = e.word(function + e.header)
	}
	if e.classOf(self).is("module") {
		self = 0
	}
	key := [2]uint64{function, self}
	if depth > maxCallDepth || len(e.callees) == maxCallees || e.callees[key] || e.typeOf(function) != "function" {
		return
	}
	e.callees[key] = true
	if sc := e.scopeOfCall(function, self); !plumbingModules[e.moduleOf(sc.globals)] {
		e.scan(sc, sc.uses, depth)
	}
}

func (r *reader) isAwaitable(object uint64) bool { return r.classOf(object).load().awaitable }
func (r *reader) isContainer(object uint64) bool { return r.classOf(object).load().container }

// search adds the loose releases, for each object that can be waited for and that the strand handles.
func (e *effects) search() {
	seen, level := map[uint64]bool{}, e.handled
	for depth := 0; depth < maxSearchDepth && len(e.loose) > 0; depth++ {
		var next []uint64
		for _, object := range level {
			if seen[object] || len(seen) == maxSearchedObjects {
				continue
			}
			seen[object] = true
			if e.isAwaitable(object) {
				for kind := range e.loose {
					e.releases = append(e.releases, release{object, kind})
				}
			}
			next = append(next, e.contents(object, maxSearchedObjects-len(next))...)
		}
		level = next
	}
}

// contents returns what a container or queue holds, or the attributes of an instance of a Python class.
func (r *reader) contents(object uint64, limit int) (objects []uint64) {
	switch c := r.classOf(object); {
	case limit <= 0:
	case c.is("queue.Queue"):
		return r.items(r.attribute(object, "queue"), limit)
	case c.is("asyncio.queues.Queue"):
		return r.items(r.attribute(object, "_queue"), limit)
	case c.load().container:
		return r.items(object, limit)
	case c.flags&flagHeap != 0 && !c.load().awaitable:
		for _, value := range r.fields(object) {
			objects = append(objects, value)
		}
	}
	return objects
}

// addWakers links a wait to the other strands whose remaining code would end it.
func (s *survey) addWakers(st *strand, wait *report.Wait, wanted release) {
	if s.wakers == nil {
		s.wakers = map[release][]*strand{}
		for _, other := range s.strands {
			s.findReleases(other)
		}
	}
	if wanted.kind == report.WaitSemaphore {
		wanted.kind = report.WaitLock
	}
	for _, other := range s.wakers[wanted] {
		if other != st {
			link(wait, other, report.EvidenceWakes)
		}
	}
}

func (s *survey) findReleases(st *strand) {
	e := s.newEffects()
	for _, sc := range st.ownScopes() {
		if !plumbingModules[sc.module] {
			e.scan(sc, sc.remaining(sc.offset), 0)
		}
	}
	e.search()
	// It cannot end a wait that it is in itself.
	p, object := s.primitiveOf(st)
	if p.kind == report.WaitSemaphore {
		p.kind = report.WaitLock
	}
	for _, r := range e.releases {
		known := s.wakers[r]
		waits := r == release{object, p.kind} || r.object == st.awaited
		listed := len(known) > 0 && known[len(known)-1] == st
		if !waits && !listed && len(known) <= maxReleasers {
			s.wakers[r] = append(known, st)
		}
	}
}

// ownScopes leaves out the calls that a worker process inherited from its parent, and never returns to.
func (st *strand) ownScopes() []*scope {
	if i := slices.IndexFunc(st.scopes, func(sc *scope) bool { return sc.place == "multiprocessing.process._bootstrap" }); i >= 0 {
		return st.scopes[:i]
	}
	return st.scopes
}
