//go:build linux

package gpudebug

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// defaultDeadline applies to a context that has none.
	defaultDeadline = time.Minute
	maxOutput       = 16 << 20
)

type debugger struct {
	name string
	// runtimes are how the names of its runtime's libraries begin.
	runtimes []string
	// homes are the variables that may name its vendor's folder, and folders its usual places.
	homes, folders []string
	install        string
	// readsStdin says that it takes the end of its input, during the attach, for "quit".
	readsStdin bool
	commands   func() []string
	// parse also reports whether it recognized the output, which may list no kernel.
	parse func(output string) (kernels []report.Kernel, understood bool)
}

var debuggers = [...]debugger{
	{
		name: "rocgdb", runtimes: []string{"libamdhip64", "libhsa-runtime64"},
		homes: []string{"ROCM_PATH"}, folders: []string{"/opt/rocm", "/opt/rocm-*"},
		install: "install ROCm's rocm-gdb package", commands: rocgdbCommands, parse: parseRocgdb,
	},
	{
		name: "cuda-gdb", runtimes: []string{"libcuda.", "libcudart"},
		homes: []string{"CUDA_HOME", "CUDA_PATH"}, folders: []string{"/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda"},
		install: "install the CUDA toolkit's cuda-gdb package", readsStdin: true, commands: cudaCommands, parse: parseCUDA,
	},
}

// Inspect attaches a GPU debugger to the process pid, whose mapped files are
// modules, and returns the kernels that it is running. No kernel and no gap
// means that the debugger found the GPU idle. The process pauses meanwhile,
// and must have no other tracer.
func Inspect(ctx context.Context, pid int, modules []string) ([]report.Kernel, []report.Gap) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultDeadline)
		defer cancel()
	}
	var wanted *debugger
	var installed []*debugger
	for i := range debuggers {
		d := &debuggers[i]
		found := d.find() != ""
		if found {
			installed = append(installed, d)
		}
		replacesMissing := found && !slices.Contains(installed, wanted)
		isBetter := wanted == nil || replacesMissing
		if isBetter && d.suits(modules) {
			wanted = d
		}
	}
	switch {
	case slices.Contains(installed, wanted):
		return wanted.inspect(ctx, pid, wanted.readsStdin)
	case len(installed) == 1:
		// With its input open, cuda-gdb would wait for ever for a CUDA driver that is not there.
		kernels, gaps := installed[0].inspect(ctx, pid, false)
		if len(kernels) == 0 && wanted != nil { // the other vendor's debugger seeing nothing proves nothing
			gaps = wanted.absent()
		}
		return kernels, gaps
	case wanted != nil:
		return nil, wanted.absent()
	case len(installed) == 0:
		return nil, gap("neither rocgdb nor cuda-gdb is installed", "install the one for this GPU, and put it on PATH")
	}
	return nil, gap(fmt.Sprintf("process %d has loaded neither ROCm nor CUDA", pid), "use --gpu-debugger with a program that runs on a GPU")
}

func (d *debugger) absent() []report.Gap {
	return gap(d.name+" is not installed", d.install+", or put it on PATH")
}

func gap(reason, remedy string) []report.Gap {
	return []report.Gap{{Source: "gpu_debugger", Reason: reason, Remedy: remedy}}
}

func (d *debugger) suits(modules []string) bool {
	return slices.ContainsFunc(modules, module.Named(d.runtimes...))
}

// Find returns the path by which [Inspect] would run "rocgdb" or "cuda-gdb", or "".
func Find(name string) string {
	for i := range debuggers {
		if debuggers[i].name == name {
			return debuggers[i].find()
		}
	}
	return ""
}

// find returns the debugger's path, or "".
func (d *debugger) find() string {
	candidates := []string{d.name}
	for _, variable := range d.homes {
		if home := os.Getenv(variable); home != "" {
			candidates = append(candidates, filepath.Join(home, "bin", d.name))
		}
	}
	for _, folder := range d.folders {
		matches, _ := filepath.Glob(filepath.Join(folder, "bin", d.name))
		slices.Reverse(matches) // the latest release first
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

func (d *debugger) inspect(ctx context.Context, pid int, openStdin bool) ([]report.Kernel, []report.Gap) {
	// Scripts and downloaded symbols would slow the attach, and the scripts are the watched program's.
	argv := []string{d.find(), "-nx", "-batch"}
	for _, setting := range [...]string{"auto-load off", "width 0", "print frame-arguments none", "print thread-events off"} {
		argv = append(argv, "-iex", "set "+setting)
	}
	argv = append(argv, "-p", strconv.Itoa(pid))
	for _, command := range append(d.commands(), "detach") {
		argv = append(argv, "-ex", command)
	}

	wasStopped := isStopped(pid)
	result := tool.Run(ctx, tool.Command{
		Argv: argv, Env: append(os.Environ(), "DEBUGINFOD_URLS=", "LC_ALL=C"), MaxOutput: maxOutput, OpenStdin: openStdin,
	})
	// A debugger that died while attaching leaves its SIGSTOP behind, perhaps still pending.
	mayHaveStopped := result.TimedOut || result.ExitCode > 128 || isStopped(pid)
	if pid > 0 && !wasStopped && mayHaveStopped {
		_ = unix.Kill(pid, unix.SIGCONT)
	}

	kernels, understood := d.parse(string(result.Output))
	for i := range kernels {
		kernels[i].PID, kernels[i].SeenBy = pid, d.name
	}
	return kernels, d.explain(result, len(kernels) > 0, understood)
}

func isStopped(pid int) bool {
	stat, _ := procfile.ReadStat(pid)
	return stat.State == 'T'
}

// refusals are what a debugger prints when it goes on without seeing the GPU.
var refusals = [...]struct{ text, remedy string }{
	{"is already traced by", "detach the other debugger or tracer"},
	{"ptrace: Operation not permitted", "allow ptrace: --cap-add SYS_PTRACE --security-opt seccomp=unconfined for a container, " +
		"and sysctl kernel.yama.ptrace_scope=0 on the host"},
	{"ptrace: No such process", "none: the process ended first"},
	{"amd-dbgapi", dbgapiRemedy},
	{"amd_dbgapi", dbgapiRemedy},
	{"CUDBG_ERROR", cudaRemedy},
	{"Incompatible CUDA driver", cudaRemedy},
	{"CUDA driver initialization failed", cudaRemedy},
	{"Failed to attach in time", cudaRemedy},
	{"Timed out waiting for the CUDA API", cudaRemedy},
	{"could not allocate operating system resources", cudaRemedy},
	{"Attaching not possible", cudaRemedy},
	{"Attaching to a running CUDA process", cudaRemedy},
	{"error while loading shared libraries", "install the library that the debugger needs"},
}

const (
	dbgapiRemedy = "use the rocgdb of the ROCm release that the program loads (a Python wheel may bring its own), " +
		"with a driver that supports it, and without --debug-agent"
	cudaRemedy = "use a cuda-gdb no newer than the driver, with the driver's libcudadebugger present, and no profiler attached"
)

func (d *debugger) explain(r tool.Result, found, understood bool) []report.Gap {
	byHand := "run " + d.name + " -p PID by hand"
	switch {
	case r.Err != nil:
		return gap(fmt.Sprintf("%s could not be run: %v", d.name, r.Err), d.install)
	case r.TimedOut:
		return gap(d.name+" did not finish in time", "a stuck GPU hangs its debugger too, so look at the kernel log; or "+byHand)
	case r.Truncated:
		return gap(fmt.Sprintf("%s printed more than %d MiB, and the rest was not read", d.name, maxOutput>>20), byHand)
	case found:
		return nil
	}
	output := strings.TrimSpace(string(r.Output))
	for _, refusal := range &refusals {
		for line := range strings.Lines(output) {
			if strings.Contains(line, refusal.text) {
				return gap(fmt.Sprintf("%s could not see the GPU: %.200q", d.name, strings.TrimSpace(line)), refusal.remedy)
			}
		}
	}
	if understood && r.ExitCode == 0 {
		return nil
	}
	last := output[strings.LastIndexByte(output, '\n')+1:]
	return gap(fmt.Sprintf("%s's output was not understood; it ended with status %d after %.200q", d.name, r.ExitCode, last), byHand)
}
