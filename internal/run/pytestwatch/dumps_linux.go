package pytestwatch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hangwatch/hangwatch/internal/deliver/load"
	"github.com/hangwatch/hangwatch/internal/gpu"
	"github.com/hangwatch/hangwatch/internal/gpu/cudadump"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// dumps is CUDA's core dump, armed for a whole session. Its methods accept nil, for none.
type dumps struct {
	trap    *cudadump.Trap
	environ []string
	// unseen is trap without the dumps that a report has already told of.
	unseen *cudadump.Trap
}

// armDumps adds the driver's variables to those that pytest is to set.
func armDumps(answer *welcome) *dumps {
	environ := os.Environ()
	trap, err := cudadump.Arm(environ)
	if err == nil && trap.Piped() {
		trap.Close()
		err = errors.New("CUDA_COREDUMP_FILE hands the dumps to a program")
	}
	if err != nil {
		answer.Notices = append(answer.Notices, "hangwatch: --hangwatch-gpu-dump has no effect: "+err.Error())
		return nil
	}
	for name, value := range trap.Added {
		answer.Environ[name], environ = value, append(environ, name+"="+value)
	}
	return &dumps{trap: trap, environ: environ, unseen: trap}
}

func (d *dumps) close() {
	if d != nil {
		d.trap.Close()
	}
}

func (d *dumps) options() gpu.Options {
	if d == nil {
		return gpu.Options{}
	}
	return gpu.Options{Dump: true, DumpEnviron: d.environ}
}

// fresh returns the dumps that have been written since [dumps.forget].
func (d *dumps) fresh(pytest int) []cudadump.File {
	if d == nil {
		return nil
	}
	return d.unseen.Files([]int{pytest})
}

func (d *dumps) forget(files []cudadump.File) {
	if len(files) == 0 {
		return
	}
	if d.trap.Private() {
		for _, file := range files {
			_ = os.Remove(file.Path)
		}
	}
	d.unseen = cudadump.Armed(d.environ)
}

func (d *dumps) faultedKernels(pytest int) (kernels []report.Kernel) {
	for _, file := range d.fresh(pytest) {
		if dump, err := file.Read(context.Background()); err == nil {
			kernels = append(kernels, dump.FaultedKernels()...)
		}
	}
	return kernels
}

// endedContextBeyond reports whether a process that would go on has written a dump, and so has lost its GPU.
func (d *dumps) endedContextBeyond(pytest int, ending []procpoll.Process) bool {
	files := d.fresh(pytest)
	defer d.forget(files)
	return slices.ContainsFunc(files, func(file cudadump.File) bool {
		return !slices.ContainsFunc(ending, func(p procpoll.Process) bool { return p.PID == file.PID })
	})
}

// gpuFault reports on the dumps that nobody asked for. The driver may have hidden their faults from the test.
func (w *watcher) gpuFault(test string) finding {
	files := w.dumps.fresh(w.PID)
	if len(files) == 0 {
		return finding{}
	}
	defer w.dumps.forget(files)
	var paths []string
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	rep, err := load.Files(context.Background(), paths)
	if err != nil {
		return finding{Text: fmt.Sprintf("hangwatch: a GPU fault in %s left a core dump that cannot be read: %v", test, err)}
	}
	rep.Test, rep.PID, rep.ExitCode = test, w.PID, exitTestsFailed
	hideSecrets(rep, nil)
	w.publish(rep)
	return finding{Text: rep.Text()}
}
