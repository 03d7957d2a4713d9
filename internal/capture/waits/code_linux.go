package waits

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
)

// Bounds on the reading of one process's code.
const (
	maxListings = 768
	maxLookups  = 192 // of a function's name, each a pass over its module's symbols
	callDepth   = 3
	maxFrames   = 12 // of one stack
)

// A code reads what the functions on a thread's stack will go on to do.
type code struct {
	*Process
	listings map[uint64][]unwind.Op
	names    map[uint64]string
}

func newCode(p *Process) *code {
	return &code{Process: p, listings: map[uint64][]unwind.Op{}, names: map[uint64]string{}}
}

// listing returns the function at pc, unless it is the system's or an interpreter's: those serve every thread alike.
func (c *code) listing(pc uint64) []unwind.Op {
	ops, known := c.listings[pc]
	if !known && len(c.listings) < maxListings && !c.isShared(pc) {
		ops = unwind.Listing(c.Space, c.Memory, pc)
		c.listings[pc] = ops
	}
	return ops
}

func (c *code) isShared(pc uint64) bool {
	m, _ := c.Space.Find(pc)
	isRuntime := module.Named("ld-", "libstdc++", "libc++", "libgomp", "libomp", "[vdso]")
	return isLibc(m.Path) || c.isInterpreter(pc) || isRuntime(m.Path)
}

func (p *Process) isInterpreter(pc uint64) bool {
	m, _ := p.Space.Find(pc)
	return strings.HasPrefix(strings.TrimPrefix(path.Base(m.Path), "lib"), "python")
}

// callee returns the mangled name of the function that op leaves for.
func (c *code) callee(op unwind.Op) string {
	name, known := c.names[op.Target]
	if op.Import != "" || op.Target == 0 || known || len(c.names) == maxLookups {
		return cmp.Or(op.Import, name)
	}
	if m, err := c.Space.Module(op.Target); err == nil {
		name = m.Function(op.Target - m.Bias).Name
	}
	c.names[op.Target] = name
	return name
}

// A position is an instruction in its function.
type position struct {
	ops []unwind.Op
	at  int
}

func find(ops []unwind.Op, pc uint64) (position, bool) {
	at, found := slices.BinarySearchFunc(ops, pc, func(op unwind.Op, pc uint64) int { return cmp.Compare(op.PC, pc) })
	return position{ops, at}, found
}

// follows reports whether the position is just after a call to the named function of another module.
func (p position) follows(name string) bool { return p.at > 0 && p.ops[p.at-1].Import == name }

// positions returns where a thread will go on in each of its own functions, innermost first. They end at a call that never returns.
func (c *code) positions(frames []unwind.Frame) (positions []position) {
	for _, f := range frames {
		site := f.PC
		if f.Return {
			site--
		}
		ops := c.listing(site)
		if ops == nil {
			continue
		}
		p, found := find(ops, f.PC)
		if positions = append(positions, p); !found || len(positions) == maxFrames {
			break
		}
	}
	return positions
}

// mentions reports whether the functions at the positions, or those that they call, name an address in the span.
func (c *code) mentions(positions []position, s span) bool {
	seen := map[uint64]bool{}
	var inside func(ops []unwind.Op, depth int) bool
	inside = func(ops []unwind.Op, depth int) bool {
		if len(ops) == 0 || seen[ops[0].PC] {
			return false
		}
		seen[ops[0].PC] = true
		return slices.ContainsFunc(ops, func(op unwind.Op) bool { return s.has(op.Data) }) ||
			depth > 1 && slices.ContainsFunc(ops, func(op unwind.Op) bool {
				return leaves(ops, op) && op.Import == "" && inside(c.listing(op.Target), depth-1)
			})
	}
	return slices.ContainsFunc(positions, func(p position) bool { return inside(p.ops, callDepth) })
}

// leaves reports whether op calls another function, or jumps to one.
func leaves(ops []unwind.Op, op unwind.Op) bool {
	outside := op.Import != "" || op.Target < ops[0].PC || op.Target > ops[len(ops)-1].PC
	isTailCall := op.Jumps && outside
	return op.Calls || isTailCall
}

// A search looks along every path from where a thread stands.
type search struct {
	*code
	// goal accepts the instruction that is looked for, and barrier one past which a path does not count. callee is "" within a function.
	goal, barrier func(op unwind.Op, callee string) bool
	// skips accepts the instructions of the thread's own frames that are passed over; it may be nil.
	skips func(unwind.Op) bool
	// entered holds the functions that have been searched, and whether a path comes back from each.
	entered map[uint64]bool
}

// reaches reports whether the thread's remaining code comes to the goal.
func (s search) reaches(positions []position) bool {
	s.entered = map[uint64]bool{}
	for _, p := range positions {
		if found, returns := s.walk(p, callDepth); found || !returns {
			return found
		}
	}
	return false
}

func (s search) walk(from position, depth int) (found, returns bool) {
	visited, pending := make([]bool, len(from.ops)), []int{from.at}
	for len(pending) > 0 {
		i := pending[len(pending)-1]
		for pending = pending[:len(pending)-1]; i < len(from.ops) && !visited[i]; i++ {
			op, callee := from.ops[i], ""
			visited[i] = true
			away := leaves(from.ops, op)
			if away {
				callee = s.callee(op)
			}
			counts := s.skips == nil || depth < callDepth || !s.skips(op)
			if counts && s.goal(op, callee) {
				return true, false
			}
			if s.barrier != nil && s.barrier(op, callee) {
				break
			}
			if counts && away {
				inside, comesBack := s.enter(op, depth)
				if inside {
					return true, false
				}
				if s.barrier != nil && !comesBack {
					break
				}
			}
			if target, inside := find(from.ops, op.Target); op.Jumps && inside {
				pending = append(pending, target.at)
			}
			isTailCall := away && op.Jumps
			if returns = returns || op.Returns || isTailCall; !op.Continues {
				break
			}
		}
	}
	return false, returns
}

// enter searches the function that op leads to. One that cannot be read is taken to return.
func (s search) enter(op unwind.Op, depth int) (found, returns bool) {
	if depth == 1 || op.Import != "" {
		return false, true
	}
	if returns, known := s.entered[op.Target]; known {
		return false, returns
	}
	s.entered[op.Target] = true
	start, known := find(s.listing(op.Target), op.Target)
	if !known {
		return false, true
	}
	found, s.entered[op.Target] = s.walk(start, depth-1)
	return found, s.entered[op.Target]
}

// callTo accepts a call to a function whose mangled name holds any of the words.
func callTo(words ...string) func(unwind.Op, string) bool {
	return func(_ unwind.Op, callee string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(callee, word) })
	}
}

// loop returns the shortest run of instructions that holds the position and ends with a jump back to its start, or nil.
func (p position) loop() (body []unwind.Op) {
	for end := p.at; end < len(p.ops); end++ {
		start, inside := find(p.ops, p.ops[end].Target)
		goesBack := p.ops[end].Jumps && inside && start.at <= p.at
		if isShortest := body == nil || end-start.at < len(body); goesBack && isShortest {
			body = p.ops[start.at : end+1]
		}
	}
	return body
}
