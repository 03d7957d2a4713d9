package procfile

import (
	"time"

	"github.com/prometheus/procfs"
)

// ReadStat reads the stat file of a process, but for WaitStatus.
func ReadStat(pid int) (Stat, bool) {
	s, ok := read(pid, procfs.Proc.Stat)
	if !ok {
		return Stat{}, false
	}
	return Stat{
		Name: s.Comm, State: s.State[0], PPID: s.PPID, Kernel: s.Flags&kernelThread != 0, TTY: s.TTY, Threads: s.NumThreads,
		CPU: time.Duration(s.UTime+s.STime) * Tick, Started: time.Duration(s.Starttime) * Tick,
	}, true
}

// Forked reports whether a process has run no program since it was forked. ok is false if that cannot be read.
func Forked(pid int) (forked, ok bool) {
	const forkNoExec = 0x40 // the kernel's PF_FORKNOEXEC
	s, ok := read(pid, procfs.Proc.Stat)
	return s.Flags&forkNoExec != 0, ok
}

// Cmdline returns the arguments of a process or thread; none if they cannot be read.
func Cmdline(id int) []string {
	argv, _ := read(id, procfs.Proc.CmdLine)
	return argv
}

// Environ returns the variables with which a process or thread started; none if they cannot be read.
func Environ(id int) []string {
	environ, _ := read(id, procfs.Proc.Environ)
	return environ
}

func read[T any](id int, file func(procfs.Proc) (T, error)) (contents T, ok bool) {
	process, err := procfs.NewProc(id)
	if err == nil {
		contents, err = file(process)
	}
	return contents, err == nil
}
