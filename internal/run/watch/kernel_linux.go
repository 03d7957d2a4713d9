package watch

import (
	"cmp"

	"github.com/hangwatch/hangwatch/internal/run/kernellog"
	"github.com/hangwatch/hangwatch/internal/system/cgroup"
	"github.com/hangwatch/hangwatch/report"
)

// readKernelLogAhead takes in the log's backlog on another processor, while the stacks are taken.
func (o *observer) readKernelLogAhead() {
	if o.kernel == nil {
		return
	}
	go func() {
		defer func() { _ = recover() }() // it must not cost the stacks
		o.kernel.Poll()
	}()
}

func (o *observer) readKernelLog(rep *report.Report) {
	if o.kernel == nil {
		return
	}
	for _, pid := range o.gpus.NewClients() {
		o.seen[pid] = true
	}
	rep.KernelLog = o.kernel.Log()
	kernellog.Attribute(rep, o.seen)
}

// countOOMKills reads the cgroup's count, which a container has even when it lacks the kernel log.
func (o *observer) countOOMKills() int {
	return cgroup.OOMKills(cmp.Or(o.wanted.GPU.Sysfs, "/sys"))
}
