package watch

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/gpu/gpudebug"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

// Deadlines of the opt-in steps.
const (
	debuggerTime = 30 * time.Second
	onHangTime   = 15 * time.Second
)

func (o *observer) readKernelLog(rep *report.Report) {
	if o.kernel == nil {
		return
	}
	rep.KernelLog = o.kernel.Log()
	for i := range rep.KernelLog.Records {
		record := &rep.KernelLog.Records[i]
		record.Job = o.whose(*record, rep)
	}
}

// whose says whether the process that a record names is of the tree, if that can be known.
func (o *observer) whose(record report.KernelRecord, rep *report.Report) string {
	const initialNamespace = "pid:[4026531836]"
	attached := rep.Outcome == report.OutcomeSnapshot
	named := slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		return len(p.Argv) > 0 && strings.HasPrefix(path.Base(p.Argv[0]), record.Process) ||
			slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Name == record.Process })
	})
	ours := o.seen[record.PID] || record.PID == o.tree.Root || slices.ContainsFunc(rep.Processes, func(p report.Process) bool {
		return p.PID == record.PID || slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.TID == record.PID })
	})
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	switch {
	case record.PID == 0 || strings.HasPrefix(record.Process, "kworker"):
		return ""
	case record.BeforeStart && !attached:
		return "other"
	case ours && (namespace == initialNamespace || named):
		return "ours"
	case namespace != initialNamespace: // the log has the host's pids, so only the name can tell
		if record.Process != "" && !named && o.last != nil {
			return "other"
		}
		return ""
	}
	// A child that came and went between two polls has a pid from after the root's.
	if _, exists := procfile.ReadStat(record.PID); exists || !procfile.IssuedSince(o.tree.Root, record.PID) {
		return "other"
	}
	return ""
}

// readGPUs adds their state, and diagnoses again where it bears on the verdict.
func (o *observer) readGPUs(ctx context.Context, rep *report.Report, environ, open []string) {
	kind := rep.Verdict.Kind
	concerned := kind == report.GPUWait || kind == report.GPUFault || len(rep.Faults) > 0 || len(open) > 0
	if !concerned && (rep.Outcome == report.OutcomeExited || rep.Outcome == report.OutcomeSignaled) {
		return
	}
	devices, gaps := gpu.Devices(ctx, gpu.Options{Sysfs: o.sysfs, Open: open, AskTools: concerned})
	rep.Gaps = append(rep.Gaps, gaps...)
	if env := gpu.Env(environ); len(devices) > 0 || len(env) > 0 {
		rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
		rep.GPU.Devices, rep.GPU.Env = devices, env
	}
	if len(devices) > 0 {
		diagnose.Report(rep)
	}
}

// countOOMKills reads the cgroup's count, which a container has even when it lacks the kernel log.
func (o *observer) countOOMKills() int {
	events, _ := procfile.Read(cmp.Or(o.sysfs, "/sys") + "/fs/cgroup/memory.events")
	_, count, _ := bytes.Cut(events, []byte("oom_kill "))
	count, _, _ = bytes.Cut(count, []byte("\n"))
	n, _ := strconv.Atoi(string(count))
	return n
}

func addKernels(rep *report.Report, kernels []report.Kernel) {
	if len(kernels) > 0 {
		rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
		rep.GPU.Kernels = append(rep.GPU.Kernels, kernels...)
	}
}

// askDebugger attaches the vendor's debugger to the blamed processes that use a GPU, or else to the first that does.
func askDebugger(ctx context.Context, rep *report.Report) {
	const most = 2
	ctx, cancel := context.WithTimeout(ctx, debuggerTime)
	defer cancel()
	living := slices.DeleteFunc(slices.Clone(rep.Processes), func(p report.Process) bool { return p.Death != nil })
	score := func(p report.Process) (n int) {
		if slices.ContainsFunc(p.Maps, func(m report.Map) bool {
			name := path.Base(m.Path)
			return strings.HasPrefix(name, "libcuda.") || strings.HasPrefix(name, "libamdhip64") || strings.HasPrefix(name, "libhsa-runtime")
		}) {
			n = 2
		}
		if slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Blamed }) {
			n++
		}
		return n
	}
	slices.SortStableFunc(living, func(a, b report.Process) int { return score(b) - score(a) })
	for i, p := range living[:min(len(living), most)] {
		if i > 0 && score(p) < 3 {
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

func runHook(ctx context.Context, rep *report.Report, command, dir string, environ []string) {
	const lines, size = 200, 64 << 10
	ctx, cancel := context.WithTimeout(ctx, onHangTime)
	defer cancel()
	var pids []string
	for _, p := range rep.Processes {
		if p.Death == nil {
			pids = append(pids, strconv.Itoa(p.PID))
		}
	}
	result := tool.Run(ctx, tool.Command{
		Argv: []string{"/bin/sh", "-c", command}, Dir: dir, MaxOutput: size, KeepTail: true,
		Env: withVariables(environ, map[string]string{"HANGWATCH_PIDS": strings.Join(pids, " ")}),
	})
	rep.OnHang = &report.Hook{Command: command, ExitCode: result.ExitCode, TimedOut: result.TimedOut}
	if text := strings.TrimRight(string(result.Output), "\n"); text != "" {
		all := strings.Split(text, "\n")
		rep.OnHang.Output = all[max(0, len(all)-lines):]
	}
	if result.Err != nil {
		rep.Gaps = append(rep.Gaps, report.Gap{Source: "on_hang", Reason: result.Err.Error(), Remedy: "--on-hang needs /bin/sh"})
	}
}
