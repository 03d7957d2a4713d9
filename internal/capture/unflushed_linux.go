package capture

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/lang/stdio"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/procpoll"
)

// Outputs says where the watched output of a tree goes. Text that waits in a
// buffer is read only if it is bound there. With the zero value none is.
type Outputs struct {
	// Files are the pipes, terminals or files that the command was given.
	Files []os.FileInfo
	// Tree holds the processes that may pass text on to them.
	Tree *procpoll.Sample
}

// OutputsOf takes the standard output and error of a tree's root for the watched ones.
func OutputsOf(tree *procpoll.Sample) Outputs {
	outputs := Outputs{Tree: tree}
	if len(tree.Processes) == 0 {
		return outputs
	}
	for _, fd := range []int{unix.Stdout, unix.Stderr} {
		if file, err := os.Stat(descriptor(tree.Processes[0].PID, fd)); err == nil {
			outputs.Files = append(outputs.Files, file)
		}
	}
	return outputs
}

func descriptor(pid, fd int) string { return procfile.Dir(pid) + "/fd/" + strconv.Itoa(fd) }

func (o Outputs) include(file os.FileInfo) bool {
	return slices.ContainsFunc(o.Files, func(watched os.FileInfo) bool { return os.SameFile(watched, file) })
}

// reachedFrom reports whether what a process writes to a descriptor ends up in the watched output.
func (o Outputs) reachedFrom(pid, fd int) bool {
	const maxHops = 4
	for range maxHops {
		file, err := os.Stat(descriptor(pid, fd))
		if err != nil {
			return false
		}
		if o.include(file) {
			return true
		}
		forwarder, found := o.forwarderOf(file)
		if !found {
			return false
		}
		pid, fd = forwarder, unix.Stdout
	}
	return false
}

// forwarderOf finds the reader of a pipe, if it is a program that prints what it reads.
func (o Outputs) forwarderOf(pipe os.FileInfo) (pid int, found bool) {
	const maxDescriptors = 1024
	if o.Tree == nil || pipe.Mode()&os.ModeNamedPipe == 0 {
		return 0, false
	}
	for _, p := range o.Tree.Processes {
		if !forwardsOutput(p.Name) {
			continue
		}
		fds, _ := procfile.Numbers(procfile.Dir(p.PID)+"/fd", maxDescriptors)
		for _, fd := range fds {
			if file, err := os.Stat(descriptor(p.PID, fd)); err == nil && os.SameFile(file, pipe) && !isWritable(p.PID, fd) {
				return p.PID, true
			}
		}
	}
	return 0, false
}

// forwardsOutput leaves out the shells and make, which read a pipe to get a value.
func forwardsOutput(program string) bool {
	return rank.IsLauncher(program) || slices.Contains([]string{"tee", "cat", "ts", "ctest", "ninja", "go", "test2json", "hangwatch"}, program)
}

// isWritable reads the mode of a descriptor from that of its link.
func isWritable(pid, fd int) bool {
	link, err := os.Lstat(descriptor(pid, fd))
	return err == nil && link.Mode()&0o200 != 0
}

// unflushed returns the end of the text that a process has printed for the watched output, and still holds.
func (o Outputs) unflushed(pid int, space *module.Space, mem *memory.Cache, python *cpython.Interpreter) string {
	text := stdio.Tail([]byte(stdio.Unflushed(space, mem) + python.Unflushed(mem, func(int) bool { return true })))
	if text == "" || !o.reachedFrom(pid, unix.Stdout) {
		return ""
	}
	return text
}

func unflushed(space *module.Space, mem *memory.Cache, python *cpython.Interpreter) string {
	return stdio.Tail([]byte(stdio.Unflushed(space, mem) + python.Unflushed(mem, func(int) bool { return true })))
}

func (t *target) readUnflushed(mem *memory.Cache) {
	t.process.UnflushedOutput = unflushed(t.space, mem, t.python)
}
