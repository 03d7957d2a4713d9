// Package gpu gathers the evidence on a job's GPUs. Each way to it is a source,
// and a run and an attach call all of them at the same points, through [Sources].
package gpu

import (
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// Options choose the sources. The zero value has those that cost nothing.
type Options struct {
	// Sysfs stands in for /sys, if set.
	Sysfs string
	// Dump arms CUDA's own core dump, and reads it at a limit or after a fault.
	Dump bool
	// DumpEnviron holds the CUDA_COREDUMP variables of a tree that somebody else has armed.
	DumpEnviron []string
	// Debugger attaches rocgdb or cuda-gdb.
	Debugger bool
	// Agent loads the ROCm debug agent.
	Agent bool
}

// Disturbs reports whether a source is chosen that [Sources.Ask] must be called for.
func (o Options) Disturbs() bool { return o.Dump || o.Debugger || o.Agent }

// A Job is what the sources know of the tree besides its report.
type Job struct {
	// Environ is the command's environment, without our additions.
	Environ []string
	// Open lists the paths under /dev that the tree has open.
	Open []string
	// Output is nil when the tree's output does not pass through hangwatch.
	Output Output
}

// Output is the tree's output, as far as it has come.
type Output interface {
	// Last returns when the latest of it came.
	Last() time.Time
	// GPUMessages returns what it has said about the GPU so far.
	GPUMessages() Messages
}

// Messages are what the runtimes and the debug agent have printed.
type Messages struct {
	Faults  []report.Fault
	Kernels []report.Kernel
	Gaps    []report.Gap
	// AgentSpoke says that any of it came from the debug agent.
	AgentSpoke bool
}
