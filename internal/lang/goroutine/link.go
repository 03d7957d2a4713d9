package goroutine

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// maxReleasers bounds those that one wait lists.
	maxReleasers = 64
	// maxLinkedFrames bounds the frames of one goroutine that are looked at, and maxLinkedWords the words of all.
	maxLinkedFrames = 48
	maxLinkedWords  = 4_000_000
	// maxObjectWords bounds the fields of one object.
	maxObjectWords = 128
	// maxCallDepth is how far calls that are yet to be made are followed, and maxCallees how many from one function.
	maxCallDepth = 2
	maxCallees   = 64
	// tinyObject is the size of the blocks into which the allocator packs unrelated objects with no pointers.
	tinyObject = 16
)

// A nearness says how a goroutine comes by a resource. The nearest that any has is the one that counts.
type nearness int

const (
	exact     nearness = iota // its code or its frame has the resource's own address
	enclosing                 // its frame points to the object of which the resource is a field
	indirect                  // an object that it points to leads there
	ownFrame                  // only the very frame that waits for a lock seems to hold it
)

// A reach is a resource that a pointer leads to.
type reach struct {
	addr uint64
	nearness
	field uint64 // the offset of the pointer to it in the last object on the way
	// far says that there is an object before that one, and via is the offset in it.
	far bool
	via uint64
}

// A candidate may be able to end the waits for a need.
type candidate struct {
	*G
	nearness
}

// A debt is a resource that a goroutine will act on as it ends, or in a deferred call.
type debt struct {
	*G
	addr uint64
}

// A closer is a running goroutine, with what it will do as it ends. Its pointers may all be in registers.
type closer struct {
	*G
	actions action
}

// A linker finds who can end the waits of a process's goroutines.
type linker struct {
	*process
	wanted     map[uint64]action   // what would end the waits for each resource
	inObject   map[uint64][]uint64 // the resources in each object of the heap, by its start
	reaches    map[[2]uint64][]reach
	future     map[*facts][]step
	candidates map[need][]candidate
	debts      map[debt]action
	pipes      map[uint64]bool  // the channels of the io.Pipes that are waited for
	private    map[uint64]bool  // the resources that the standard library's own code waits for
	closers    map[int][]closer // by the goroutine that started them
	sockets    socketUsers
	budget     int
}

// Link adds to the waits of gs, which [Read] returned, the goroutines that can end them. Go records
// neither a mutex's holder nor a channel's other end, so they come from each goroutine's code
// and from what its stack points to. The caller may first give frames to those that were running.
// It reports whether every goroutine could be examined.
func Link(gs []G) (complete bool) {
	if len(gs) == 0 {
		return true
	}
	l := &linker{
		process: gs[0].process, wanted: map[uint64]action{}, inObject: map[uint64][]uint64{}, reaches: map[[2]uint64][]reach{},
		future: map[*facts][]step{}, candidates: map[need][]candidate{}, debts: map[debt]action{}, pipes: map[uint64]bool{},
		private: map[uint64]bool{}, closers: map[int][]closer{}, sockets: newSocketUsers(gs), budget: maxLinkedWords,
	}
	l.mem.Reset()
	l.findHeap(l.word(l.all))
	for _, g := range gs {
		for _, n := range g.needs {
			l.pipes[n.addr], l.private[n.addr] = g.onPipe, inLibrary(l.waitingFunction(&g))
			_, known := l.wanted[n.addr]
			l.wanted[n.addr] |= n.ends
			if o := l.objectAt(n.addr); !known && o.size > 0 && len(l.inObject[o.start]) < maxReleasers {
				l.inObject[o.start] = append(l.inObject[o.start], n.addr)
			}
		}
	}
	tests := map[uint64]*G{}
	for i := range gs {
		if g := &gs[i]; !g.System && len(l.wanted)+len(l.sockets.byFD) > 0 && l.budget > 0 {
			l.examine(g)
			tests[g.testSignal] = g
		}
	}
	for i := range gs {
		if g := &gs[i]; len(g.needs) > 0 && !l.linkTest(g, tests) {
			l.link(g)
		}
	}
	l.linkSockets(gs)
	l.linkLibraries(gs)
	return l.budget > 0
}

// linkTest explains the waits that package testing makes on channels of its own.
func (l *linker) linkTest(g *G, tests map[uint64]*G) bool {
	caller := l.waitingFunction(g)
	if !strings.HasPrefix(caller, "testing.") {
		return false
	}
	switch subtest := tests[g.needs[0].addr]; {
	case subtest != nil && subtest != g:
		g.Wait.Kind, g.Wait.Object = report.WaitJoin, "the test "+subtest.Test
		g.Wait.Releasers = []report.Releaser{{Goroutine: subtest.ID, Evidence: report.EvidenceRuns}}
	case caller == "testing.(*T).Parallel" && g.Creator != 0:
		g.Wait.Kind, g.Wait.Object = report.WaitJoin, "the function of the test that started it"
		g.Wait.Releasers = []report.Releaser{{Goroutine: g.Creator, Evidence: report.EvidenceRecorded}}
	case strings.HasSuffix(caller, ".waitParallel"):
		g.Wait.Kind, g.Wait.Object, g.Wait.ForWork = report.WaitEvent, "its turn as a parallel test", true
	}
	return true
}

func (l *linker) link(g *G) {
	for _, n := range g.needs {
		found := l.best(n)
		for _, c := range l.closers[g.ID] {
			if len(l.candidates[n]) == 0 && c.actions&n.ends != 0 {
				found = append(found, candidate{c.G, indirect})
			}
		}
		if n.ends == actReceive && l.debts[debt{g, n.addr}]&actReceive != 0 {
			g.Wait.Kind, g.Wait.Detail = report.WaitSemaphore, "it is full, and the waiter itself holds a slot that it gives back only as it returns"
		}
		evidence := report.EvidenceWakes
		switch {
		case len(found) == 0:
		case g.Wait.Kind == report.WaitGroup:
			evidence = report.EvidenceMember
		case g.Wait.Kind == report.WaitOnce:
			evidence = report.EvidenceRuns
		case len(found) > 1 && n.ends != actReadUnlock: // only readers hold a lock together
		case g.Wait.Kind == report.WaitLock && found[0].nearness <= enclosing:
			evidence = report.EvidenceHeld
		}
		for _, c := range found {
			r := report.Releaser{Goroutine: c.ID, Evidence: evidence}
			// One of a select's cases is often for an error or a shutdown that nobody expects.
			if len(g.needs) == 1 && l.debts[debt{c.G, n.addr}]&n.ends != 0 {
				r.Evidence = report.EvidenceRuns
			}
			if len(g.Wait.Releasers) < maxReleasers && !slices.Contains(g.Wait.Releasers, r) {
				g.Wait.Releasers = append(g.Wait.Releasers, r)
			}
		}
	}
}

// best returns the nearest candidates for a need.
func (l *linker) best(n need) []candidate {
	found := l.candidates[n]
	// One that waits for a mutex points to it for that reason. It is the holder only if nobody else is.
	waits := func(c candidate) bool { return slices.Contains(c.needs, n) }
	if n.ends == actUnlock && slices.ContainsFunc(found, func(c candidate) bool { return !waits(c) && c.nearness < indirect }) {
		found = slices.DeleteFunc(slices.Clone(found), waits)
	}
	if len(found) == 0 || n.ends&(actSend|actReceive|actDone) != 0 {
		return found
	}
	nearest := slices.MinFunc(found, func(a, b candidate) int { return int(a.nearness - b.nearness) }).nearness
	l.candidates[n] = slices.DeleteFunc(slices.Clone(found), func(c candidate) bool { return c.nearness > nearest })
	return l.candidates[n]
}

// offer records that a goroutine may do some actions on a resource.
func (l *linker) offer(g *G, addr uint64, actions action, near nearness) {
	for ends := actUnlock; ends != 0; ends <<= 1 {
		if actions&l.wanted[addr]&ends != 0 {
			l.add(g, need{addr, ends}, near)
		}
	}
}

func (l *linker) add(g *G, n need, near nearness) {
	found := l.candidates[n]
	waits := slices.Contains(g.needs, n)
	// A holder can wait for its own lock, and the caller of a Once for that Once.
	mayWait := n.ends&(actUnlock|actReadUnlock) != 0 || n.ends == 0
	room := maxReleasers
	if !waits { // a crowd of waiters must not keep out the holder
		room *= 2
	}
	switch last := len(found) - 1; {
	case waits && !mayWait:
	case last >= 0 && found[last].G == g:
		found[last].nearness = min(found[last].nearness, near)
	case len(found) < room:
		l.candidates[n] = append(found, candidate{g, near})
	}
}

// reach returns the wanted resources that a word leads to, through at most depth objects.
func (l *linker) reach(word uint64, depth int) []reach {
	if word < lowestAddress {
		return nil
	}
	key := [2]uint64{word, uint64(depth)}
	found, known := l.reaches[key]
	if known || l.budget <= 0 {
		return found
	}
	if _, wanted := l.wanted[word]; wanted {
		found = append(found, reach{addr: word})
	}
	o := l.objectAt(word)
	packed := o.size <= tinyObject && !o.hasPointers
	for _, addr := range l.inObject[o.start] {
		if addr > word && !packed {
			found = append(found, reach{addr: addr, nearness: enclosing})
		}
	}
	// A channel and a goroutine lead to the runtime's lists, and from there to everything.
	isChannel := l.wanted[word]&(actSend|actReceive) != 0
	if o.hasPointers && depth > 0 && !isChannel && !l.isG(word) {
		fields := l.words(word, min((o.start+o.size-word)/8, maxObjectWords))
		l.budget -= len(fields)
		for i, field := range fields {
			for _, r := range l.reach(field, depth-1) {
				if r.nearness != indirect {
					r.nearness, r.field = indirect, 8*uint64(i)
				} else {
					r.far, r.via = true, 8*uint64(i)
				}
				found = append(found, r)
			}
		}
	}
	found = found[:min(len(found), maxReleasers)]
	l.reaches[key] = found
	return found
}
