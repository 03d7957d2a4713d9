// Package cudadump has NVIDIA's driver write a GPU core dump, and reads it:
// which kernels were running, where their threads stood, and which of them faulted.
//
// The format is that of cudacoredump.h in the CUDA toolkit.
package cudadump

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/report"
)

// UnknownKernel is the name of a kernel that the dump does not name.
const UnknownKernel = "unknown kernel"

// ErrCutShort says that a dump's end is missing.
var ErrCutShort = errors.New("the GPU core dump is cut short: its process was killed while it was written, the disk was full, or the copy is incomplete")

// A Dump is what one process had on its GPUs.
type Dump struct {
	// Devices holds the model and instruction set of each GPU that the process could see.
	Devices []report.Device
	// Kernels is empty if the GPUs were idle. Those that faulted come first.
	Kernels []report.Kernel
}

// Faulted reports whether the dump records an exception.
func (d *Dump) Faulted() bool {
	return slices.ContainsFunc(d.Kernels, func(k report.Kernel) bool { return k.Fault != "" })
}

// FaultedKernels returns the kernels that raised an exception.
func (d *Dump) FaultedKernels() []report.Kernel {
	return slices.DeleteFunc(slices.Clone(d.Kernels), func(k report.Kernel) bool { return k.Fault == "" })
}

// IsELF reports whether a file that starts with head is for [Read] to accept or refuse.
func IsELF(head []byte) bool { return bytes.HasPrefix(head, []byte(elf.ELFMAG)) }

// Read reads a dump of the given size. It leaves out what it does not need, such as
// memory and registers, so time and memory grow only with the number of threads.
func Read(r io.ReaderAt, size int64) (dump *Dump, err error) {
	if damage := memory.Guard(func() { dump, err = read(r, size) }); damage != nil {
		return nil, damaged("%v", damage)
	}
	return dump, err
}

func read(r io.ReaderAt, size int64) (*Dump, error) {
	f, err := open(r, size)
	if err != nil {
		return nil, err
	}
	c := newCensus(f)
	c.readGrids()
	c.readThreads()
	c.readExitedFaults()
	dump := &Dump{Devices: f.devices(), Kernels: c.kernels()}
	if f.err != nil {
		return nil, f.err
	}
	return dump, nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the GPU core dump is damaged: "+format, args...)
}
