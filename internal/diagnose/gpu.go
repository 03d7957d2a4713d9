package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// weighMachine decides, for trouble with a GPU, whether the program or the machine is to blame.
func (g *graph) weighMachine(f *finding) {
	record, found := g.tellingRecord()
	ended := g.report.Outcome == report.OutcomeExited || g.report.Outcome == report.OutcomeSignaled
	if ended && f.Kind == report.Unknown && found && !record.BeforeStart && record.Job == "ours" {
		f.Kind, f.Summary = report.GPUFault, f.Summary+", and the kernel logged a GPU error against it"
	}
	inDriver := f.Kind == report.Uninterruptible && (f.Blame == report.BlameMachine || f.culprits[0].wait.Kind == report.WaitGPU || f.culprits[0].gpu.Call != "")
	if f.Kind != report.GPUWait && f.Kind != report.GPUFault && !inDriver {
		return
	}
	switch {
	case found && record.BeforeStart && f.Blame != report.BlameProgram:
		f.Blame, f.Certainty = report.BlameMachine, report.Likely
		f.Advice = "reset the GPU or reboot the runner, then run the test again"
		f.note("the GPU had logged an error before the start, and no reset has succeeded since")
	case found && !record.BeforeStart && record.Blame == report.BlameMachine && f.Blame != report.BlameProgram:
		f.Blame, f.Certainty = report.BlameMachine, report.Likely
		f.Advice = "run it on another machine, and compare `hangwatch doctor` on the two"
	case found && !record.BeforeStart && record.Blame == report.BlameProgram && record.Job == "ours":
		f.Blame = report.BlameProgram
	case !found && f.Kind == report.GPUWait && len(f.culprits) > 0:
		g.weighLoad(f)
	}
	if g.report.GPU != nil && f.Kind == report.GPUWait {
		for _, kernel := range g.report.GPU.Kernels[:min(len(g.report.GPU.Kernels), 2)] {
			f.note(fmt.Sprintf("%s saw the kernel %s running", kernel.SeenBy, kernel.Name))
		}
	}
}

// tellingRecord returns the kernel's GPU error that best explains trouble on the tree's own devices.
func (g *graph) tellingRecord() (best report.KernelRecord, found bool) {
	weight := func(r report.KernelRecord) int {
		switch {
		case r.Harmless || r.Class == "oom" || r.Class == "hung-task" || g.onOtherDevice(r.Device):
			return 0
		case r.BeforeStart && (r.Cleared || r.Blame == report.BlameProgram), r.Job == "other" && r.Blame == report.BlameProgram:
			return 0 // a program's fault ends with that program
		case !r.BeforeStart && r.Job == "ours" && r.Blame == report.BlameProgram:
			return 4 // the resets and time-outs that follow are its doing
		case !r.BeforeStart && r.Blame == report.BlameMachine:
			return 3
		case r.BeforeStart:
			return 2
		}
		return 1
	}
	heaviest := 0
	for _, record := range g.report.KernelLog.Records {
		if w := weight(record); w > heaviest {
			best, heaviest = record, w
		}
	}
	return best, heaviest > 0
}

// ownDevices returns those that the tree had open, or all if that is not known.
func (g *graph) ownDevices() (devices []report.Device, known bool) {
	if g.report.GPU == nil {
		return nil, false
	}
	used := slices.DeleteFunc(slices.Clone(g.report.GPU.Devices), func(d report.Device) bool { return !d.Used })
	if len(used) > 0 {
		return used, true
	}
	return g.report.GPU.Devices, false
}

// onOtherDevice also holds for a GPU of the host's that this container does not have.
func (g *graph) onOtherDevice(address string) bool {
	slot := func(address string) string { return strings.Split(address, ".")[0] } // an Xid has no function digit
	devices, _ := g.ownDevices()
	return address != "" && len(devices) > 0 && !slices.ContainsFunc(devices, func(d report.Device) bool {
		return d.Address == "" || slot(d.Address) == slot(address)
	})
}

// weighLoad reads the busy figure, when the kernel has logged nothing.
func (g *graph) weighLoad(f *finding) {
	const working = 50
	devices, known := g.ownDevices()
	lowest, highest := 100, -1
	for _, d := range devices {
		if d.BusyPercent == nil {
			return
		}
		lowest, highest = min(lowest, *d.BusyPercent), max(highest, *d.BusyPercent)
	}
	log := "the kernel logged no error"
	if !g.report.KernelLog.Readable {
		log = "the kernel log could not be read"
	}
	switch {
	case highest >= working && (known || lowest >= working):
		f.Blame = report.BlameProgram
		f.note(fmt.Sprintf("the GPU is %d%% busy and %s: most likely a kernel that does not end", highest, log))
	case highest == 0 && !f.culprits[0].gpu.Peers:
		f.Blame = report.BlameMachine
		f.note("the GPU is idle while the host waits for it: the work or its completion was lost, unless the stream waits for an event that is never recorded")
	}
}
