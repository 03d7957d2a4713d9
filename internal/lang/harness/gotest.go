package harness

import (
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/goroutine"
)

const goRunner = "testing.tRunner"

// goTests returns the tests that are neither paused nor waiting for their subtests.
func goTests(space *module.Space, mem *memory.Cache, exe *module.Module) (tests []Test, isHarness bool) {
	if _, _, ok := exe.GoFunc(goRunner); !ok {
		return nil, false
	}
	goroutines, _ := goroutine.Read(space, mem)
	for _, g := range goroutines {
		if g.Test != "" && !slices.Contains(waitsForOtherTests, innermostCall(g, exe)) {
			tests = append(tests, Test{Name: g.Test, Run: uint64(g.ID)})
		}
	}
	return tests, len(goroutines) > 0
}

var waitsForOtherTests = []string{
	"testing.(*T).Run", "testing.(*T).Parallel", goRunner + ".func1", "testing.(*testState).waitParallel", "testing.(*testContext).waitParallel",
}

// innermostCall leaves out the runtime. It is "" for a goroutine that is running.
func innermostCall(g goroutine.G, exe *module.Module) string {
	for _, frame := range g.Frames {
		if function, ok := exe.File.Go().Find(frame.PC - 1 - exe.Bias); ok && !strings.HasPrefix(function.Name(), "runtime.") {
			return function.Name()
		}
	}
	return ""
}
