package capture

import (
	"context"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize/debuginfo"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// manyThreads is where a process's maps, with two for each stack, cost too much to read twice.
const manyThreads = 200

// Prepare begins on the debug information of a process's libc, which is half of a small snapshot's work.
// It is for another goroutine to call while the tree is polled, and may block as a read of /proc can.
func Prepare(ctx context.Context, modules *module.Set, pid int) {
	if stat, _ := procfile.ReadStat(pid); stat.Threads < manyThreads {
		dir := procfile.Dir(pid)
		maps, _ := procfile.Read(dir + "/maps")
		prepareLibc(ctx, modules.Space(dir, module.ParseMaps(maps), nil))
	}
}

func prepareLibc(ctx context.Context, space *module.Space) {
	defer space.Hold()()
	// A fault shows again when the lines are looked up.
	_ = memory.Guard(func() {
		for _, libc := range space.Modules(module.Named("libc.so.6", "libc-2.")) {
			if debug, _ := libc.Debug(); debug != nil {
				debuginfo.InflateLibc(ctx, debug)
			}
		}
	})
}
