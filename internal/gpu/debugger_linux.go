package gpu

import (
	"context"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/gpu/gpudebug"
	"github.com/hangwatch/hangwatch/report"
)

const debuggerTime = 30 * time.Second

// A debuggerSource asks rocgdb or cuda-gdb.
type debuggerSource struct{ passive }

// ask attaches the vendor's debugger to the blamed processes that use a GPU, or else to the first that does.
func (debuggerSource) ask(ctx context.Context, _ Job, rep *report.Report) {
	const most = 2
	ctx, cancel := context.WithTimeout(ctx, debuggerTime)
	defer cancel()
	living := slices.DeleteFunc(slices.Clone(rep.Processes), func(p report.Process) bool { return p.Death != nil })
	const blamed, usesGPU = 1, 2
	isRuntime := module.Named("libcuda.", "libamdhip64", "libhsa-runtime")
	score := func(p report.Process) (n int) {
		if slices.ContainsFunc(p.Maps, func(m report.Map) bool { return isRuntime(m.Path) }) {
			n += usesGPU
		}
		if slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Blamed }) {
			n += blamed
		}
		return n
	}
	slices.SortStableFunc(living, func(a, b report.Process) int { return score(b) - score(a) })
	for i, p := range living[:min(len(living), most)] {
		if i > 0 && score(p) < usesGPU+blamed {
			break
		}
		var modules []string
		for _, m := range p.Maps {
			modules = append(modules, m.Path)
		}
		kernels, gaps := gpudebug.Inspect(ctx, p.PID, modules)
		addKernels(rep, kernels)
		rep.Gaps = append(rep.Gaps, gaps...)
	}
}
