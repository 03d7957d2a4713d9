// Package harness reads, from the memory of a test harness, which test it is running.
// That serves where the harness prints nothing, or prints it late.
package harness

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
)

// maxName bounds a test's name, which may spell out its parameters.
const maxName = 1 << 10

// A Test is one run of a test in a process.
type Test struct {
	Name string
	// Run tells it from other runs under that name, where the harness keeps a mark of that.
	Run uint64
}

// Running returns the tests that a process is running, and whether it is a harness at all.
// argv and environ are those that it was started with.
func Running(space *module.Space, mem *memory.Cache, argv, environ []string) (tests []Test, isHarness bool) {
	exe := space.Executable()
	if exe == nil {
		return nil, false
	}
	if exe.IsGo() {
		return goTests(space, mem, exe)
	}
	if len(space.Modules(module.Named("python", "libpython", "pypy"))) > 0 {
		// A GoogleTest program may embed Python.
		if tests, isHarness = pytestTests(space, mem, argv, environ); isHarness {
			return tests, true
		}
	}
	return googleTests(space, mem)
}

// symbol looks in the program first, since a copy relocation moves a library's variable there.
func symbol(space *module.Space, name string, libraries func(file string) bool) (addr uint64, found bool) {
	for _, m := range append([]*module.Module{space.Executable()}, space.Modules(libraries)...) {
		if addr, _, ok := m.Symbol(name); ok {
			return addr, true
		}
	}
	return 0, false
}

// word returns 0 for memory that cannot be read.
func word(mem *memory.Cache, addr uint64) uint64 {
	value, _ := mem.Uint64(addr)
	return value
}
