package cpython

import (
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
)

// Imports says how far an interpreter has got with loading its code.
type Imports struct {
	// Modules is the length of sys.modules.
	Modules int
	// Underway says that a thread is inside an import.
	Underway bool
}

// Imports is zero for a nil interpreter.
func (in *Interpreter) Imports(mem *memory.Cache) (imports Imports) {
	if in == nil {
		return imports
	}
	r := newReader(mem, in.layout)
	if modules := r.sys(in.main)["modules"]; r.typeOf(modules) == "dict" {
		imports.Modules = int(r.size(modules))
	}
	isImport := func(c call) bool { return r.function(c.code).name == "_find_and_load" }
	for _, t := range in.Threads {
		imports.Underway = imports.Underway || slices.ContainsFunc(t.calls, isImport)
	}
	return imports
}
