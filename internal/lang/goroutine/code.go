package goroutine

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module/pclntab"
)

const (
	// maxFunction bounds the code of one function that is read.
	maxFunction = 128 << 10
	// The operand of a call is loaded within so many bytes before it: a lock's at once, a channel's before the value to send.
	lockWindow    = 24
	channelWindow = 96
)

// The facts of a function say what its machine code does with locks and channels.
// Even an inlined Lock keeps a call, for the case that it must wait.
type facts struct {
	name    string
	steps   []step   // in the order of the source
	callees []uint64 // the entries of the program's functions that it calls
	globals []uint64
	loads   []uint64 // the offsets from a pointer at which it reads words
}

// A step is one call that acts on a lock, a channel or the like.
type step struct {
	action action
	in     *facts
	pc     uint64 // after the call
	// lines are its place in the function, and then in each function inlined there.
	lines []int
	// globals and fields are the addresses, and the offsets from a pointer, that the code before it uses.
	globals, fields []uint64
	// last says that the function returns right after it.
	last bool
}

func actionOf(function string) action {
	switch function {
	case "sync.(*Mutex).Lock", "sync.(*RWMutex).Lock":
		return actLock
	case "sync.(*Mutex).Unlock", "sync.(*RWMutex).Unlock":
		return actUnlock
	case "sync.(*RWMutex).RLock":
		return actReadLock
	case "sync.(*RWMutex).RUnlock":
		return actReadUnlock
	case "runtime.chansend1", "runtime.selectnbsend", "runtime.closechan":
		return actSend
	case "runtime.chanrecv1", "runtime.chanrecv2", "runtime.selectnbrecv":
		return actReceive
	case "runtime.selectgo":
		return actSend | actReceive
	case "sync.(*WaitGroup).Done":
		return actDone
	case "sync.(*Cond).Signal", "sync.(*Cond).Broadcast":
		return actSignal
	}
	return 0
}

// factsAt returns those of the function that holds pc, which are empty for the runtime's.
func (p *process) factsAt(pc uint64) *facts {
	f := &facts{}
	_ = memory.Guard(func() {
		fn, ok := p.exe.File.Go().Find(pc - p.exe.Bias)
		if !ok {
			return
		}
		if known := p.facts[fn.Entry]; known != nil {
			f = known
			return
		}
		p.facts[fn.Entry], f.name = f, fn.Name()
		if !inRuntime(f.name) {
			p.readFacts(f, fn)
		}
	})
	return f
}

func (p *process) readFacts(f *facts, fn pclntab.Func) {
	machine, entry := p.exe.File.Machine(), fn.Entry+p.exe.Bias
	code, _ := p.mem.Bytes(entry, int(min(fn.End-fn.Entry, maxFunction)))
	f.globals, f.loads = references(machine, code, entry), fieldLoads(machine, code)
	slices.Sort(f.loads)
	f.loads = slices.Compact(f.loads)
	made := slices.DeleteFunc(calls(machine, code, entry), func(c call) bool { return !p.isEntry(c.target) })
	for i, c := range made {
		callee := p.functionAt(c.target)
		s := step{action: actionOf(callee), in: f, pc: c.next}
		if s.action == 0 && !strings.Contains(callee, "sync.") {
			if !inRuntime(callee) && !slices.Contains(f.callees, c.target) {
				f.callees = append(f.callees, c.target)
			}
			continue
		}
		var inlined action
		if s.lines, inlined = place(fn, c.next-1-p.exe.Bias); inlined != 0 {
			s.action = inlined
		}
		if s.action == 0 {
			continue
		}
		end, start := c.next-entry, uint64(0)
		switch s.action {
		case actSend | actReceive:
			start = max(entry, p.lastCallAbove(made[:i], s.lines)) - entry
		case actSend, actReceive:
			start = max(end-min(end, channelWindow), max(entry, p.lastCallAbove(made[:i], s.lines))-entry)
		default:
			start = end - min(end, lockWindow)
		}
		s.globals, s.fields = references(machine, code[start:end], entry+start), fieldLoads(machine, code[start:end])
		s.last = returnsAtOnce(machine, code[end:])
		f.steps = append(f.steps, s)
	}
	slices.SortStableFunc(f.steps, func(a, b step) int { return slices.Compare(a.lines, b.lines) })
}

// lastCallAbove returns the end of the last of some calls that stands above a statement, or 0. Its operands may make calls of their own.
func (p *process) lastCallAbove(earlier []call, lines []int) uint64 {
	const mostCalls = 32
	for _, c := range slices.Backward(earlier[max(0, len(earlier)-mostCalls):]) {
		if slices.Compare(p.linesAt(c.next-1), lines) < 0 {
			return c.next
		}
	}
	return 0
}

// place returns the lines of an address, outermost first, down to the method of package sync that is inlined there, if any.
func place(fn pclntab.Func, pc uint64) (lines []int, inlined action) {
	for _, call := range slices.Backward(fn.Calls(pc)) {
		if inlined = actionOf(call.Function); inlined != 0 && len(lines) > 0 {
			return lines, inlined
		}
		lines = append(lines, call.Line)
	}
	return lines, 0
}

// linesAt is place for an address in the process.
func (p *process) linesAt(pc uint64) []int {
	lines, known := p.lines[pc]
	if !known {
		_ = memory.Guard(func() {
			if fn, ok := p.exe.File.Go().Find(pc - p.exe.Bias); ok {
				lines, _ = place(fn, pc-p.exe.Bias)
			}
		})
		p.lines[pc] = lines
	}
	return lines
}

func (p *process) isEntry(pc uint64) (is bool) {
	_ = memory.Guard(func() {
		fn, ok := p.exe.File.Go().Find(pc - p.exe.Bias)
		is = ok && fn.Entry == pc-p.exe.Bias
	})
	return is
}

// openSections returns the steps that have taken a lock, of those that pass a test, and are not undone at a place
// in the function. A deferred Unlock is no step of it, so that its section stays open.
func (f *facts) openSections(at []int, lock, unlock action, test func(step) bool) (open []step) {
	var last []step
	for _, s := range f.steps {
		if s.action&(lock|unlock) == 0 || !test(s) {
			continue
		}
		switch order := slices.Compare(s.lines, at); {
		case order >= 0 && s.action == unlock && len(open) == 0:
			return last // the Unlock before was that of a branch that returns early
		case order >= 0:
			return open
		case s.action == lock:
			open, last = append(open, s), []step{s}
		case len(open) > 0:
			open = open[:len(open)-1]
		}
	}
	return open
}
