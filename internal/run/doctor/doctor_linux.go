package doctor

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/gpu/device"
	"github.com/hangwatch/hangwatch/internal/gpu/gpudebug"
	"github.com/hangwatch/hangwatch/internal/gpu/gpuenv"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/kmsg"
	"github.com/hangwatch/hangwatch/report"
)

// Options say where to look. Reader is a command of our own that copies its stdin to its stdout.
type Options struct {
	KernelLog, Sysfs string
	Reader           []string
}

// Examine returns the checks, the GPUs and the kernel's records.
func Examine(ctx context.Context, opts Options) *report.Report {
	host, _ := os.Hostname()
	r := &report.Report{Schema: report.Schema, Outcome: report.OutcomeSnapshot, Host: host, Started: time.Now()}
	r.GPU = &report.GPU{Env: gpuenv.Env(os.Environ())}
	var byProc, byPtrace, byShim trial
	var all sync.WaitGroup
	all.Go(func() { byProc = try(ctx, capture.RouteProc, opts.Reader) })
	all.Go(func() { byPtrace = try(ctx, capture.RoutePtrace, opts.Reader) })
	// The shim needs a dynamically linked program, which hangwatch is not.
	all.Go(func() {
		byShim = try(ctx, capture.RouteShim, []string{"/bin/sh", "-c", `read line; echo "$line"; read line`})
	})
	r.GPU.Devices, r.Gaps = device.Devices(ctx, device.Options{Sysfs: opts.Sysfs, AskTools: true})
	all.Wait()

	kernelStack := report.Check{Name: "kernel stack", OK: byProc.kernelStack, Detail: "where a thread is blocked inside a driver"}
	if !kernelStack.OK {
		gap := capture.KernelStackGap()
		kernelStack.Detail, kernelStack.Remedy = gap.Reason, gap.Remedy
	}
	r.Checks = []report.Check{
		byProc.check(capture.RouteProc, "stacks of blocked threads, with no rights", capture.DeniedRemedy()),
		byPtrace.check(capture.RoutePtrace, "stacks of running threads, also for attach", capture.PtraceRemedy),
		byShim.check(capture.RouteShim, "stacks of crashes, and of running threads without ptrace",
			capture.ShimRemedy+"; the trial also needs a dynamically linked /bin/sh"),
		kernelStack,
		readKernelLog(r, opts.KernelLog),
	}
	if len(r.GPU.Devices) > 0 {
		r.Checks = append(r.Checks, gpuTools(r.GPU.Devices)...)
	}
	return r
}

type trial struct {
	worked, kernelStack bool
	problem             string
}

// try lets argv echo a line and hang, and takes its stack by one route.
func try(ctx context.Context, route string, argv []string) (t trial) {
	silence, never, err := os.Pipe()
	if err != nil {
		return trial{problem: err.Error()}
	}
	defer silence.Close()
	defer never.Close()
	// The limit counts from the echo of this line, so a slow start on a busy machine fails no check.
	_, _ = never.WriteString("[ RUN      ] Doctor.Trial\n")
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = silence
	evidence := watch.Evidence{Capture: route, KernelLog: os.DevNull, GPU: gpu.Options{Sysfs: os.DevNull}}
	r, err := watch.Run(ctx, cmd, watch.Config{TestTimeout: 150 * time.Millisecond, Timeout: 10 * time.Second, Evidence: evidence}, nil)
	if r == nil {
		return trial{problem: err.Error()}
	}
	for _, p := range r.Processes {
		for _, thread := range p.Threads {
			hasStack := thread.TID != 0 && thread.CapturedBy == route && len(thread.Frames) > 1
			t.worked = t.worked || hasStack
			t.kernelStack = t.kernelStack || len(thread.KernelStack) > 0
			t.problem = cmp.Or(t.problem, thread.StackError)
		}
	}
	if i := slices.IndexFunc(r.Gaps, func(g report.Gap) bool { return g.Source == route }); i >= 0 {
		t.problem = r.Gaps[i].Reason
	}
	return t
}

func (t trial) check(name, gives, remedy string) report.Check {
	if t.worked {
		return report.Check{Name: name, OK: true, Detail: gives}
	}
	return report.Check{Name: name, Detail: cmp.Or(t.problem, "the trial program ended early"), Remedy: remedy}
}

func readKernelLog(r *report.Report, path string) report.Check {
	follower, err := kmsg.Follow(path)
	if err != nil {
		gap := kmsg.Explain(path, err)
		return report.Check{Name: "kernel log", Detail: gap.Reason, Remedy: gap.Remedy}
	}
	defer follower.Close()
	r.KernelLog = follower.Log()
	return report.Check{Name: "kernel log", OK: true, Detail: "GPU errors and OOM kills (the syslog right is there, or not needed)"}
}

// gpuTools checks for what the opt-in flags need, for the vendors that are present.
func gpuTools(devices []report.Device) (checks []report.Check) {
	has := func(vendor string) bool {
		return slices.ContainsFunc(devices, func(d report.Device) bool { return d.Vendor == vendor })
	}
	debugger := func(name string) report.Check {
		path := gpudebug.Find(name)
		if path == "" {
			return report.Check{Name: name, Detail: "not installed; only --gpu-debugger needs it", Remedy: "install it and put it on PATH"}
		}
		return report.Check{Name: name, OK: true, Detail: "installed at " + path + ", for --gpu-debugger"}
	}
	if has("AMD") {
		agent := report.Check{Name: "debug agent", OK: true, Detail: "installed, for --debug-agent"}
		if _, gap := gpuenv.AgentEnv(os.Environ()); gap != nil {
			agent = report.Check{Name: agent.Name, Detail: gap.Reason, Remedy: gap.Remedy}
		}
		checks = append(checks, debugger("rocgdb"), agent)
	}
	if has("NVIDIA") {
		checks = append(checks, debugger("cuda-gdb"))
	}
	return checks
}
