package unwind

import (
	"bytes"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/module/pclntab"
)

// A site is what the tables say about one instruction.
type site struct {
	row *row // nil where there are no tables
	// before and after are the distances from the pc to the function's ends; both are 0 if those are not known.
	before, after uint64

	outermost bool
	signal    bool // the frame holds the registers of interrupted code
	sigreturn bool // and holds them as the kernel saved them
	injected  bool // Go's signal handler made the interrupted code seem to call this function
}

// A memo keeps the answers about a file's code for every process that has it.
type memo[K comparable, V any] struct {
	mu     sync.RWMutex
	values map[K]V
}

func remember[K comparable, V any](m *module.Module, key K, find func() V) V {
	kept := module.Derived(m.File, func(*module.File) *memo[K, V] { return &memo[K, V]{values: map[K]V{}} })
	kept.mu.RLock()
	value, ok := kept.values[key]
	kept.mu.RUnlock()
	if !ok {
		value = find()
		kept.mu.Lock()
		defer kept.mu.Unlock()
		kept.values[key] = value
	}
	return value
}

func (w *walker) moduleAt(addr uint64) *module.Module {
	if !w.isCode(addr) {
		return nil
	}
	m, _ := w.space.Module(addr)
	return m
}

// code returns at least n bytes of instructions, unless they cannot be read.
func (w *walker) code(addr uint64, n int) []byte {
	if m := w.moduleAt(addr); m != nil {
		return m.File.From(addr - m.Bias)
	}
	code := make([]byte, n)
	n, _ = w.mem.ReadAt(code, int64(addr))
	return code[:n]
}

func (w *walker) isSigreturn(pc uint64) bool {
	code := w.code(pc, len(w.sigreturns[0]))
	for _, pattern := range w.sigreturns {
		if bytes.HasPrefix(code, []byte(pattern)) {
			return true
		}
	}
	return false
}

func (w *walker) siteOf(regs *Regs) *site {
	m := w.moduleAt(regs.site())
	if m == nil {
		return w.describe(nil, regs)
	}
	return remember(m, [2]uint64{regs.pc - m.Bias, regs.site() - m.Bias}, func() *site { return w.describe(m, regs) })
}

func (w *walker) describe(m *module.Module, regs *Regs) *site {
	// Restorers are known by their code, since many have no tables.
	if w.isSigreturn(regs.pc) {
		return &site{signal: true, sigreturn: true}
	}
	if m == nil {
		return &site{}
	}
	pc, addr := regs.pc-m.Bias, regs.site()-m.Bias
	if fn, ok := m.File.Go().Find(addr); ok {
		return w.describeGo(fn, addr)
	}
	if f, ok := findFDE(m, addr); ok {
		s := &site{row: f.rowAt(addr), before: pc - f.start, after: f.end - pc, signal: f.signal}
		s.outermost = s.row != nil && s.row.regs[s.row.link].kind == ruleUndefined
		return s
	}
	// musl's _start has neither tables nor a size, and is a few instructions long.
	const startSize = 32
	s := &site{outermost: m.File.Entry() != 0 && addr-m.File.Entry() < startSize}
	if sym := m.Function(addr); sym.Size != 0 {
		s.before, s.after = pc-sym.Addr, sym.Addr+sym.Size-pc
	}
	return s
}

func (w *walker) describeGo(fn pclntab.Func, addr uint64) *site {
	unsigned, ok := fn.FrameSize(addr)
	if !ok {
		return &site{}
	}
	size, name := int64(unsigned), fn.Name()
	s := &site{row: w.entryRow(), outermost: fn.Outermost() || fn.SwitchesStack()}
	s.row.cfa.offset += size
	savedFP := -2 * w.pushed
	if size > 0 {
		if w.pushed == 0 {
			savedFP = -size - 8
			s.row.regs[w.link] = rule{kind: ruleSaved, offset: -size}
		}
		s.row.regs[w.fp] = rule{kind: ruleSaved, offset: savedFP}
	}
	switch name {
	case "runtime.sigtramp": // called by the kernel, so a signal frame follows
		s.outermost = false
	case "runtime.sigpanic", "runtime.asyncPreempt":
		s.injected = true
	case "runtime.nanotime1", "runtime.walltime", "time.now":
		// These call the vdso on the thread's stack, while the frame pointer stays on the goroutine's.
		if s.outermost = false; size > 0 && fn.SwitchesStack() {
			s.row.cfa = rule{kind: ruleRegister, reg: w.fp, offset: -savedFP}
		}
	}
	return s
}

// leaveInjectedCall undoes what Go's signal handler did to the interrupted registers.
func (w *walker) leaveInjectedCall(caller *Regs) error {
	if caller.returned = false; w.pushed != 0 {
		return nil
	}
	link, err := w.mem.Uint64(caller.SP())
	caller.set(w.link, link)
	caller.set(w.sp, caller.SP()+16)
	return err
}
