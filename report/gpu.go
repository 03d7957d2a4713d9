package report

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
}

// A Fault is a GPU error that the command's output reported.
type Fault struct {
	// Class is gpu-memory-fault, gpu-hang, gpu-oom or collective-timeout.
	Class   string `json:"class"`
	Message string `json:"message"`
	Count   int    `json:"count"`
	// At is when it last came, counted from the start.
	At Seconds `json:"at"`
	// Kernel is set only where the text names the faulting one.
	Kernel string `json:"kernel,omitempty"`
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
	// Kernels is what a GPU debugger or the debug agent saw running.
	Kernels []Kernel `json:"kernels,omitempty"`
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
	// Used says that the watched tree had the device open.
	Used bool `json:"used,omitempty"`
}

// A Kernel is a GPU kernel that was running, with equal waves grouped.
type Kernel struct {
	Name string `json:"name"`
	PID  int    `json:"pid,omitempty"`
	// SeenBy is the tool that reported it.
	SeenBy string      `json:"seen_by"`
	Stacks []WaveStack `json:"stacks,omitempty"`
	Waves
}

// A WaveStack is a device-side stack and the number of waves or warps that share it.
type WaveStack struct {
	Count  int     `json:"count"`
	Frames []Frame `json:"frames"`
	// Hint explains a wait that is known, such as rocSHMEM's.
	Hint string `json:"hint,omitempty"`
}
