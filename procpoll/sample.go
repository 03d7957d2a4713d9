// Package procpoll samples a process tree through /proc. It only reads, so the
// processes cannot tell. On systems other than Linux a sample is empty.
package procpoll

import "time"

// Limits on a sample. [Sample.Cut] is set past either.
const (
	maxProcesses = 4096
	maxThreads   = 65536
)

// A Tree names the processes to sample: Root and its descendants. One that was
// seen once stays in the tree when its parent exits.
type Tree struct {
	Root int
	// Adopter is a subreaper. Its children that are younger than Root belong to the tree.
	Adopter int
	// Marker is text that the tree's processes inherit in their environment,
	// by which orphans are found where there is no Adopter.
	Marker string
}

// A Sample is one look at a tree. It is never changed once it is returned.
type Sample struct {
	Time time.Time
	// Processes lists parents before their children.
	Processes []Process
	// Cut says that the tree has more processes or threads than a sample holds.
	Cut bool

	outsiders map[int]bool
}

// A Process is one process of a [Sample].
type Process struct {
	PID, PPID int
	Name      string
	// Started is counted from the boot. With PID it identifies the process.
	Started time.Duration
	// Zombie says that it has ended, with WaitStatus, and is not yet reaped.
	Zombie     bool
	WaitStatus int
	// Threads is in the order of their ids.
	Threads []Thread
}

// A Thread is one thread of a [Process].
type Thread struct {
	TID  int
	Name string
	// State is the kernel's letter, such as 'R', 'S', 'D' or 'T'.
	State byte
	// CPU is the time that it has run, Queued the time that it has waited for
	// a processor, and Runs how often it was given one.
	CPU, Queued time.Duration
	Runs        uint64
	// StillSince is the time of the oldest sample since which it has not run.
	StillSince time.Time

	Wchan   string
	Syscall Syscall
	// KernelStack is innermost first. It is nil without CAP_SYS_ADMIN.
	KernelStack []string
}

// A Syscall is where a thread entered the kernel.
type Syscall struct {
	// Name is "running" for a running thread. It is empty for one that is
	// blocked outside a system call, and when the file may not be read.
	Name   string
	Args   [6]uint64
	SP, PC uint64
}
