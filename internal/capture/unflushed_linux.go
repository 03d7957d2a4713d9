package capture

import (
	"os"
	"slices"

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
		if file, err := os.Stat(procfile.Descriptor(tree.Processes[0].PID, fd)); err == nil {
			outputs.Files = append(outputs.Files, file)
		}
	}
	return outputs
}

func (o Outputs) include(file os.FileInfo) bool {
	return slices.ContainsFunc(o.Files, func(watched os.FileInfo) bool { return os.SameFile(watched, file) })
}

// reachedFrom reports whether what a process writes to a descriptor ends up in the watched output.
func (o Outputs) reachedFrom(pid, fd int) bool {
	const maxHops = 4
	for range maxHops {
		file, err := os.Stat(procfile.Descriptor(pid, fd))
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
			if file, err := os.Stat(procfile.Descriptor(p.PID, fd)); err == nil && os.SameFile(file, pipe) && !isWritable(p.PID, fd) {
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
	link, err := os.Lstat(procfile.Descriptor(pid, fd))
	return err == nil && link.Mode()&0o200 != 0
}

// unflushed returns the text that a process has printed for the watched output, and still holds.
func (o Outputs) unflushed(pid int, space *module.Space, mem *memory.Cache, python *cpython.Interpreter) string {
	wanted := func(fd int) bool { return o.reachedFrom(pid, fd) }
	return stdio.Unflushed(space, mem, wanted) + python.Unflushed(mem, wanted)
}

func (t *target) readUnflushed(mem *memory.Cache) {
	const quoted = 4 << 10
	t.process.UnflushedOutput = stdio.Last([]byte(t.opts.Outputs.unflushed(t.process.PID, t.space, mem, t.python)), quoted)
}

// Unflushed returns, by pid, the text that waits in the buffers of the tree's processes. They cannot notice.
func (o Outputs) Unflushed(modules *module.Set) map[int]string {
	texts := map[int]string{}
	for _, p := range firstLiving(o.Tree) {
		peek(modules, p.PID, func(space *module.Space, mem *memory.Cache) {
			python, _ := cpython.Read(space, mem)
			texts[p.PID] = o.unflushed(p.PID, space, mem, python)
		})
	}
	return texts
}

// firstLiving returns as many of a tree's processes as can be looked into again and again.
func firstLiving(tree *procpoll.Sample) []procpoll.Process {
	const most = 128
	living := slices.DeleteFunc(slices.Clone(tree.Processes), func(p procpoll.Process) bool { return p.Zombie })
	return living[:min(len(living), most)]
}

// peek lends read the memory of a process, if that may be read.
func peek(modules *module.Set, pid int, read func(*module.Space, *memory.Cache)) {
	file := &memoryFile{path: procfile.Dir(pid) + "/mem", keep: true}
	if file.open() != nil {
		return
	}
	defer file.close()
	maps, _ := procfile.Read(procfile.Dir(pid) + "/maps")
	_ = memory.Guard(func() {
		space := modules.Space(procfile.Dir(pid), module.ParseMaps(maps), file)
		defer space.Hold()()
		read(space, memory.NewCache(file))
	})
}
