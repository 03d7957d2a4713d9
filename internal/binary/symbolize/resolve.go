package symbolize

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize/debuginfo"
	"github.com/hangwatch/hangwatch/report"
)

// A file is what has been looked up in one ELF file, by address. Names have
// their own lock, so that they never wait for DWARF.
type file struct {
	namesMu sync.Mutex
	names   map[uint64][]report.Frame

	// wanted holds the addresses whose lines any process waits for, so that one pass serves all ranks.
	wantedMu sync.Mutex
	wanted   []uint64

	linesMu sync.Mutex
	lines   map[uint64][]debuginfo.Call
	dwarf   *debuginfo.Data
}

func (s *Symbolizer) file(m *module.Module) *file {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[m.File]
	if f == nil {
		f = &file{names: map[uint64][]report.Frame{}, lines: map[uint64][]debuginfo.Call{}}
		s.files[m.File] = f
	}
	return f
}

// resolve answers a batch from the symbol tables, and then from DWARF.
func (s *Symbolizer) resolve(ctx context.Context, b *batch) {
	result, m := *b.answer.Load(), (*module.Module)(nil)
	result.final = true
	defer func() { b.answer.Store(&result) }()
	if m = s.open(b); m == nil {
		return
	}
	result.bias = m.Bias
	addrs := make([]uint64, len(b.addrs))
	for i, addr := range b.addrs {
		addrs[i] = addr - m.Bias
	}
	f := s.file(m)
	if err := memory.Guard(func() { result.calls = f.lookUpNames(m, addrs) }); err != nil {
		s.addGap(damageGap(m.Path, err))
		return
	}
	s.explainNames(m, result.calls)
	if s.opts.NoLines {
		return
	}
	b.answer.Store(&answer{bias: m.Bias, calls: result.calls})

	var native []uint64
	for i, addr := range addrs {
		if result.calls[i][0].Language == "" {
			native = append(native, addr)
		}
	}
	f.want(native)
	f.linesMu.Lock()
	defer f.linesMu.Unlock()
	var err error
	if err = cmp.Or(memory.Guard(func() { result.final, err = s.lookUpLines(ctx, m, f, native) }), err); err != nil {
		s.addGap(damageGap(m.Path, err))
	}
	result.calls = slices.Clone(result.calls)
	for i, addr := range addrs {
		if lines := f.lines[addr]; len(lines) > 0 {
			result.calls[i] = merge(result.calls[i][0].Function, lines)
		}
	}
}

func (s *Symbolizer) open(b *batch) *module.Module {
	if !b.mapping.Executable() {
		return nil
	}
	s.opening <- struct{}{}
	defer func() { <-s.opening }()
	m, err := b.space.Module(b.addrs[0])
	if err != nil {
		s.explainUnopened(b.mapping, err)
	}
	return m
}

func (f *file) lookUpNames(m *module.Module, addrs []uint64) [][]report.Frame {
	f.namesMu.Lock()
	defer f.namesMu.Unlock()
	var native []uint64
	for _, addr := range addrs {
		if f.names[addr] != nil {
			continue
		}
		fn, ok := m.File.Go().Find(addr)
		if !ok {
			native = append(native, addr)
			continue
		}
		for _, call := range fn.Calls(addr) {
			f.names[addr] = append(f.names[addr], report.Frame{Function: call.Function, File: call.File, Line: call.Line, Language: "go"})
		}
	}
	for i, sym := range m.Functions(native) {
		f.names[native[i]] = []report.Frame{{Function: module.Demangle(sym.Name)}}
	}
	calls := make([][]report.Frame, len(addrs))
	for i, addr := range addrs {
		calls[i] = f.names[addr]
	}
	return calls
}

func (f *file) want(addrs []uint64) {
	f.wantedMu.Lock()
	defer f.wantedMu.Unlock()
	f.wanted = append(f.wanted, addrs...)
}

// takeWanted returns own and the addresses that others have come to want, once each.
func (f *file) takeWanted(own []uint64) []uint64 {
	f.wantedMu.Lock()
	defer f.wantedMu.Unlock()
	addrs := append(f.wanted, own...)
	f.wanted = nil
	slices.Sort(addrs)
	return slices.Compact(addrs)
}

// lookUpLines fills f.lines, and reports whether it had time to.
func (s *Symbolizer) lookUpLines(ctx context.Context, m *module.Module, f *file, addrs []uint64) (finished bool, err error) {
	addrs = slices.DeleteFunc(f.takeWanted(addrs), func(addr uint64) bool { _, known := f.lines[addr]; return known })
	if len(addrs) == 0 {
		return true, nil
	}
	if f.dwarf == nil {
		debug, err := m.Debug()
		if err != nil {
			s.addGap(debugFileGap(m.Path, err))
		}
		if debug == nil {
			return true, nil
		}
		supplement, err := m.Supplement()
		if err != nil {
			s.addGap(debugFileGap(m.Path, err))
		}
		f.dwarf = debuginfo.New(debug, supplement)
	}
	left := len(addrs)
	err = f.dwarf.LookUp(ctx, addrs, func(addr uint64, calls []debuginfo.Call) {
		f.lines[addr] = calls
		left--
	})
	return left == 0, err
}

// merge names the outermost call after its symbol, which is the name that its callers use.
func merge(symbol string, calls []debuginfo.Call) []report.Frame {
	frames := make([]report.Frame, len(calls))
	for i, call := range calls {
		frames[i] = report.Frame{Function: call.Function, File: call.File, Line: call.Line}
	}
	last := &frames[len(frames)-1]
	last.Function = cmp.Or(symbol, last.Function)
	return frames
}
