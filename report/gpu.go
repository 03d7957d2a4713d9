package report

import (
	"fmt"
	"strconv"
)

// KernelLog holds the kernel's records that bear on a hang.
type KernelLog struct {
	Readable bool `json:"readable"`
	// Source is the device or file that was read.
	Source  string         `json:"source,omitempty"`
	Records []KernelRecord `json:"records"`
	// Lost counts the records that the kernel overwrote before they were read.
	Lost int `json:"lost,omitempty"`
	// Omitted counts the records past the limit on a report's size.
	Omitted int `json:"omitted,omitempty"`
}

// A KernelRecord is one message of the kernel's, or a flood of like ones.
type KernelRecord struct {
	// Class is firmware, ring-timeout, page-fault, reset, ras, xid, hung-task or oom.
	Class       string `json:"class"`
	Message     string `json:"message"`
	BeforeStart bool   `json:"before_start"`
	Count       int    `json:"count"`
	// Device is a PCI address such as "0000:4b:00.0".
	Device string `json:"device,omitempty"`
	// PID is the process that the record names, as the host numbers it.
	PID         int    `json:"pid,omitempty"`
	Process     string `json:"process,omitempty"`
	Explanation string `json:"explanation,omitempty"`
	Blame       Blame  `json:"blame,omitempty"`
	// Harmless marks a record that explains no hang by itself, such as a corrected error.
	Harmless bool `json:"harmless,omitempty"`
	// Cleared says that a reset of the device has succeeded since.
	Cleared bool `json:"cleared,omitempty"`
	// Job is "ours" or "other" when the named process is known to be in or outside the tree.
	Job string `json:"job,omitempty"`
	// OtherGPU says that Device is none of those that the tree used.
	OtherGPU bool `json:"other_gpu,omitempty"`
}

// A Fault is a GPU error that the command's output reported.
type Fault struct {
	// Class is gpu-memory-fault, gpu-assert, gpu-exception, gpu-hardware, gpu-wrong-target,
	// gpu-hang, gpu-oom, collective-timeout or collective-network.
	Class   string `json:"class"`
	Message string `json:"message"`
	Count   int    `json:"count"`
	// At is when it last came, counted from the start.
	At Seconds `json:"at"`
	// Kernel is set only where the text names the faulting one, or the queues show no other that it can be.
	Kernel string `json:"kernel,omitempty"`
	// Detail is the condition of an assertion, and else the words by which the fault was known.
	Detail string `json:"detail,omitempty"`
	// Waves is set when the ROCm debug agent reported on the fault.
	Waves
}

// Waves summarizes the waves that the ROCm debug agent printed.
type Waves struct {
	WaveCount int `json:"waves,omitempty"`
	// Reasons counts the waves by the reason for which they stopped.
	Reasons map[string]int `json:"reasons,omitempty"`
	// StopPCs counts the waves by the address at which they stopped.
	StopPCs map[Address]int `json:"stop_pcs,omitempty"`
	// Instructions holds the instruction at each of StopPCs, where it was printed.
	Instructions map[Address]string `json:"instructions,omitempty"`
}

// GPU is the state of the machine's GPUs.
type GPU struct {
	Devices []Device `json:"devices"`
	// Env holds those of a fixed list of GPU and rank variables that were set.
	Env map[string]string `json:"env,omitempty"`
	// Kernels are those that were running or at the head of a queue, never one that only waited behind them.
	Kernels []Kernel `json:"kernels,omitempty"`
	// IdlePIDs lists the processes whose dump showed no kernel running.
	IdlePIDs []int `json:"idle_pids,omitempty"`
	// Queues are the ROCm runtime's hardware queues, as read from the processes' memory.
	Queues []Queue `json:"queues,omitempty"`
	// Partial says that there may be more queues than those.
	Partial bool `json:"queues_partial,omitempty"`
}

// A Device is one GPU.
type Device struct {
	// Address is its PCI address.
	Address string `json:"address,omitempty"`
	Vendor  string `json:"vendor"`
	Model   string `json:"model,omitempty"`
	// Target is its instruction set, such as "gfx942" or "sm_90".
	Target   string            `json:"target,omitempty"`
	Driver   string            `json:"driver,omitempty"`
	Firmware map[string]string `json:"firmware,omitempty"`
	// BusyPercent is nil when it could not be read.
	BusyPercent *int   `json:"busy_percent,omitempty"`
	MemoryUsed  uint64 `json:"memory_used,omitempty"`
	MemoryTotal uint64 `json:"memory_total,omitempty"`
	// Used says that the watched tree had queues on the device or, where those could not be read, had it open.
	Used bool `json:"used,omitempty"`
}

// A Kernel is a launch of a GPU kernel that had not finished, with equal waves grouped.
type Kernel struct {
	Name string `json:"name"`
	PID  int    `json:"pid,omitempty"`
	// SeenBy is the tool that reported it, or [SeenInQueue] or [SeenInDump].
	SeenBy string `json:"seen_by"`
	// Device is the PCI address of its GPU, if that is known.
	Device string `json:"device,omitempty"`
	// Grid counts the launch's blocks, and Block the threads of each. They are zero when unknown.
	Grid  Size `json:"grid,omitzero"`
	Block Size `json:"block,omitzero"`
	// Behind counts the packets that wait behind it in its queue.
	Behind int `json:"behind,omitempty"`
	// Fault describes the exception that stopped it, such as "warp illegal address".
	Fault string `json:"fault,omitempty"`
	// Stacks groups its threads by where they stand, the most telling group first.
	Stacks []WaveStack `json:"stacks,omitempty"`
	Waves
}

// Sizes describes the launch, as in "120x2 blocks of 256"; it is empty if they are not known.
func (k Kernel) Sizes() string {
	switch k.Grid {
	case Size{}:
		return ""
	case Size{1, 1, 1}:
		return "1 block of " + k.Block.String()
	}
	return k.Grid.String() + " blocks of " + k.Block.String()
}

// The values of [Kernel.SeenBy] that name no other tool.
const (
	SeenInQueue = "queue"
	SeenInDump  = "gpu-dump"
)

// A Size is an extent in x, y and z.
type Size [3]int

// String leaves out the last dimensions where they are 1, as in "120x2".
func (s Size) String() string {
	switch {
	case s[2] > 1:
		return fmt.Sprintf("%dx%dx%d", s[0], s[1], s[2])
	case s[1] > 1:
		return fmt.Sprintf("%dx%d", s[0], s[1])
	}
	return strconv.Itoa(s[0])
}

// A WaveStack is a device-side stack and the number of waves or warps that share it.
type WaveStack struct {
	Count int `json:"count"`
	// Threads counts the threads that share it; 0 means that only waves were counted.
	Threads int `json:"threads,omitempty"`
	// Which names those threads or the first of them, as in "block 3, threads 64-95".
	Which string `json:"which,omitempty"`
	// Frames is innermost first.
	Frames []Frame `json:"frames"`
	// Hint explains a wait that is known, such as rocSHMEM's.
	Hint string `json:"hint,omitempty"`
}

// A Queue is one of the ROCm runtime's hardware queues. Several streams may share it.
type Queue struct {
	PID int `json:"pid"`
	// ID is the runtime's number for it.
	ID int `json:"id"`
	// Device is the PCI address of its GPU, if that is known.
	Device string `json:"device,omitempty"`
	// Ring is the address of its packets, by which HIP names it in an error.
	Ring Address `json:"ring"`
	// Finished counts the packets that it has got through, and Pending those that it has not.
	Finished uint64 `json:"finished"`
	Pending  int    `json:"pending"`
	// Slots is how many packets it can hold.
	Slots int `json:"slots"`
	// Watched is the time from the first look at it to the last; 0 means a single look.
	Watched Seconds `json:"watched,omitempty"`
	// Still is how long it is known to have had the same head, or to have been empty.
	Still Seconds `json:"still,omitempty"`
	// Advanced counts the packets that it finished while it was watched.
	Advanced uint64 `json:"advanced,omitempty"`
	// Moving says that it was still getting through its packets at the end.
	Moving bool `json:"moving,omitempty"`
	// Launching says that it ran the program's kernels, and that the host was still adding to it at the end.
	Launching bool `json:"launching,omitempty"`
	// Head is the first packet that has not finished; it is nil in an empty queue.
	Head *Packet `json:"head,omitempty"`
	// Previous is the kernel of the packet before the head, if that was a launch.
	// It would be the running one on a GPU that takes a packet off the queue as it starts it.
	Previous string `json:"previous,omitempty"`
}

// A Packet is one command in a [Queue].
type Packet struct {
	Kind PacketKind `json:"kind"`
	// Kernel is what a launch runs; it is empty when no code object names it.
	Kernel string `json:"kernel,omitempty"`
	// Grid counts a launch's blocks, and Block the threads of each.
	Grid  Size `json:"grid,omitzero"`
	Block Size `json:"block,omitzero"`
	// Internal marks a launch of the runtime's own, such as a copy.
	Internal bool `json:"internal,omitempty"`
	// AwaitsQueues lists the queues of the same process whose packets would end a barrier.
	AwaitsQueues []int `json:"awaits_queues,omitempty"`
	// AwaitsOutside says that a barrier waits for a signal that no queued packet completes:
	// the host or a copy engine must set it.
	AwaitsOutside bool `json:"awaits_outside,omitempty"`
	// Condition is what a wait for a value asks, as in "== 7", and Value what it finds.
	Condition string `json:"condition,omitempty"`
	Value     int64  `json:"value,omitempty"`
}

// PacketKind is the class of a [Packet].
type PacketKind string

// The kinds of packet.
const (
	PacketLaunch  PacketKind = "launch"
	PacketBarrier PacketKind = "barrier" // it waits for signals or for a value
	PacketCommand PacketKind = "command" // one of the runtime's own, such as a cache flush
	PacketUnknown PacketKind = "unknown"
)
