package capture

import (
	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/harness"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
)

// A Harness is a process that runs tests.
type Harness struct {
	PID, PPID int
	Tests     []harness.Test
	// Forked says that it has run no program of its own, so its test may be a stale copy of its parent's.
	Forked bool
}

// Harnesses reads which tests the processes of a tree are running. They cannot notice.
func Harnesses(modules *module.Set, tree *procpoll.Sample) (found []Harness) {
	for _, p := range firstLiving(tree) {
		peek(modules, p.PID, func(space *module.Space, mem *memory.Cache) {
			if tests, isHarness := harness.Running(space, mem, procfile.Cmdline(p.PID), procfile.Environ(p.PID)); isHarness {
				forked, known := procfile.Forked(p.PID)
				found = append(found, Harness{PID: p.PID, PPID: p.PPID, Tests: tests, Forked: forked || !known})
			}
		})
	}
	return found
}
