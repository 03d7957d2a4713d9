package watch

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/run/kernellog"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

func (o *observer) readKernelLog(rep *report.Report) {
	if o.kernel == nil {
		return
	}
	rep.KernelLog = o.kernel.Log()
	kernellog.Attribute(rep, o.seen)
}

// countOOMKills reads the cgroup's count, which a container has even when it lacks the kernel log.
func (o *observer) countOOMKills() int {
	events, _ := procfile.Read(cmp.Or(o.wanted.GPU.Sysfs, "/sys") + "/fs/cgroup/memory.events")
	_, count, _ := bytes.Cut(events, []byte("oom_kill "))
	count, _, _ = bytes.Cut(count, []byte("\n"))
	n, _ := strconv.Atoi(string(count))
	return n
}
