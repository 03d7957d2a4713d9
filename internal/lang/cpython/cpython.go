// Package cpython reads the Python stacks of a CPython process from its memory.
//
// It needs only the symbols that every build exports, and the process may keep
// running while it is read.
package cpython

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

const (
	maxInterpreters = 1 << 10
	maxStates       = 1 << 16
)

// An Interpreter is the CPython runtime of one process. Its thread ids are
// those of the process's own pid namespace.
type Interpreter struct {
	Version string
	// GILHolder is 0 when the GIL is free or its holder is not known.
	GILHolder int
	// A thread that sleeps on a futex in [GILStart, GILEnd) waits for the GIL.
	GILStart, GILEnd uint64
	// Threads has those that the interpreter knows, by thread id.
	Threads map[int]*Thread

	layout layout
	main   uint64 // the main PyInterpreterState
	module string // the file that holds the interpreter
}

// A Thread is the Python side of a thread.
type Thread struct {
	// Name is the one that the threading module gave it. The main thread has none.
	Name string
	// Err says why Python frames are missing.
	Err error

	ident  uint64 // what threading.get_ident returns
	state  uint64 // its PyThreadState
	module string
	calls  []call // innermost first
}

// Read returns nil and no error when the process does not run CPython.
// It resets mem, as it reads each stack several times to see that it holds still.
func Read(space *module.Space, mem *memory.Cache) (*Interpreter, error) {
	python := findPython(space)
	if python == nil {
		return nil, nil
	}
	v, err := readVersion(space, python, mem)
	if err != nil || v == (version{}) {
		return nil, err
	}
	runtime, _, _ := python.Symbol("_PyRuntime")
	l, err := layoutOf(v, runtime, mem)
	if err != nil {
		return nil, fmt.Errorf("CPython %s: %w; %s", v.text, err, supported)
	}
	in := &Interpreter{Version: v.text, Threads: map[int]*Thread{}, layout: l, module: python.Path}
	if err := in.read(space, newReader(mem, l), runtime); err != nil {
		return nil, fmt.Errorf("CPython %s: %w; %s", v.text, err, supported)
	}
	if in.main == 0 {
		return nil, nil // the library is loaded, but not in use
	}
	return in, nil
}

// findPython returns the module that holds the interpreter. A program that has
// it built in comes first, since its symbols hide those of a library.
func findPython(space *module.Space) *module.Module {
	libraries := space.Modules(func(file string) bool { return strings.HasPrefix(path.Base(file), "libpython") })
	for _, m := range append([]*module.Module{space.Executable()}, libraries...) {
		if m == nil {
			continue
		}
		if _, _, ok := m.Symbol("_PyEval_EvalFrameDefault"); ok {
			return m
		}
		if _, _, ok := m.Symbol("PyEval_EvalFrameEx"); ok { // before 3.6
			return m
		}
	}
	return nil
}

func (in *Interpreter) read(space *module.Space, r *reader, runtime uint64) error {
	var states []uint64
	var err error
	for range steadyLooks { // a thread that starts or ends meanwhile can break the list
		if in.main, states, err = r.threadStates(runtime); err == nil {
			break
		}
		r.mem.Reset()
	}
	if err != nil || in.main == 0 {
		return err
	}
	tidAt := pthreadTID(space, r)
	if tidAt == 0 && r.state.nativeID == 0 {
		return errors.New("its threads can be identified only under glibc")
	}
	tids := make(map[uint64]int, len(states))
	for _, state := range states {
		tids[state] = r.tid(state, tidAt)
	}
	var holder uint64
	in.GILStart, in.GILEnd, holder = r.readGIL(runtime, in.main)
	in.GILHolder = tids[holder]

	for i, stack := range r.steadyStacks(states) {
		tid := tids[states[i]]
		if tid == 0 {
			continue
		}
		t := in.Threads[tid]
		if t == nil {
			t = &Thread{module: in.module, state: states[i], ident: r.word(states[i] + r.state.pthread)}
			in.Threads[tid] = t
		}
		t.add(r, stack)
	}
	objects := r.threadObjects(in.main)
	for _, t := range in.Threads {
		object := objects[t.ident]
		if !r.isInstance(object, "threading._MainThread", "threading._DummyThread") {
			t.Name = r.text(r.attribute(object, "_name"))
		}
	}
	return nil
}

// threadObjects returns the threading.Thread of each living thread, by its ident.
func (r *reader) threadObjects(interp uint64) map[uint64]uint64 {
	objects := map[uint64]uint64{}
	for ident, object := range r.entries(r.attribute(r.imported(interp, "threading"), "_active"), maxEntries) {
		objects[r.natural(ident)] = object
	}
	return objects
}

// threadStates lists the PyThreadStates of every interpreter, and finds the main interpreter.
func (r *reader) threadStates(runtime uint64) (main uint64, states []uint64, err error) {
	broken := errors.New("its list of threads is damaged, or its build has an unknown layout")
	r.failed = false
	count := 0
	for interp := r.word(runtime + r.runtime.interpreters); interp != 0; interp = r.word(interp + r.interp.next) {
		if count++; count > maxInterpreters {
			return 0, nil, broken
		}
		main = interp // the list is newest first
		for state := r.word(interp + r.interp.threads); state != 0; state = r.word(state + r.state.next) {
			if len(states) == maxStates || r.word(state+r.state.interp) != interp {
				return 0, nil, broken
			}
			states = append(states, state)
		}
	}
	if r.failed {
		return 0, nil, broken
	}
	return main, states, nil
}

// readGIL returns the range of the main interpreter's GIL, and the state that holds it.
func (r *reader) readGIL(runtime, interp uint64) (start, end, holder uint64) {
	r.failed = false
	gil := runtime + r.runtime.gil
	if r.runtime.gil == 0 {
		gil = r.word(interp + r.interp.gil)
	}
	locked := r.int32(gil + r.gil.locked)
	if locked == 1 {
		holder = r.word(gil + r.gil.holder)
	}
	if r.failed || locked < 0 || locked > 1 {
		return 0, 0, 0
	}
	// Two pairs of a condition variable and a mutex follow. Where a mutex is
	// 48 bytes long instead of 40, the last one's futex is still inside.
	start = gil + r.gil.locked + 16
	return start, start + 2*(48+40), holder
}
