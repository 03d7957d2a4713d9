package harness

import (
	"path"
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
		var calls []string // innermost first
		for _, frame := range g.Frames {
			if function, ok := exe.File.Go().Find(frame.PC - 1 - exe.Bias); ok {
				calls = append(calls, function.Name())
			}
		}
		runner := slices.Index(calls, goRunner)
		startedAsTest := runner >= 0
		if startedAsTest && !slices.ContainsFunc(calls, waitsForOtherTests) {
			test := Test{Run: uint64(g.ID)}
			if runner > 0 {
				test.Name = goTestName(calls[runner-1])
			}
			tests = append(tests, test)
		}
	}
	return tests, true
}

func waitsForOtherTests(function string) bool {
	return function == "testing.(*T).Run" || function == "testing.(*T).Parallel" || function == goRunner+".func1"
}

// goTestName takes pkg/path.TestName, or pkg/path.TestName.func1 for a subtest.
func goTestName(function string) string {
	for _, part := range strings.Split(path.Base(function), ".")[1:] {
		if strings.HasPrefix(part, "Test") || strings.HasPrefix(part, "Fuzz") {
			return part
		}
	}
	return ""
}
