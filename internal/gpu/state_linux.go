package gpu

import (
	"cmp"
	"context"

	"github.com/hangwatch/hangwatch/internal/gpu/device"
	"github.com/hangwatch/hangwatch/internal/gpu/gpuenv"
	"github.com/hangwatch/hangwatch/report"
)

// A stateSource reads the GPUs' model, firmware and load.
type stateSource struct {
	passive
	sysfs string
}

func (s *stateSource) read(ctx context.Context, job Job, rep *report.Report) {
	if rep.Verdict == nil {
		return
	}
	kind := rep.Verdict.Kind
	concerned := kind == report.GPUWait || kind == report.GPUFault || len(rep.Faults) > 0 || len(job.Open) > 0
	if !concerned && hasEnded(rep) {
		return
	}
	devices, gaps := device.Devices(ctx, device.Options{Sysfs: s.sysfs, Open: job.Open, AskTools: concerned})
	rep.Gaps = append(rep.Gaps, gaps...)
	if env := gpuenv.Env(job.Environ); len(devices) > 0 || len(env) > 0 {
		rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
		rep.GPU.Devices, rep.GPU.Env = devices, env
	}
}
