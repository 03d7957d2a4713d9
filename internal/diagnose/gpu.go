package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// weighMachine adds what the GPUs were doing and, for trouble with one, decides whether the program or the machine is to blame.
func (g *graph) weighMachine(f *finding) {
	r := g.report
	ended := hasEnded(g.report)
	if len(g.processes) == 0 && r.GPU != nil && r.Outcome == report.OutcomeSnapshot {
		if f.Kind != report.GPUFault {
			*f = g.describeDump()
		}
		return
	}
	if !ended {
		*f = g.explainByGPU(*f)
	}
	record, found := g.tellingRecord()
	if ended && f.Kind == report.Unknown && found && !record.BeforeStart && record.Job == "ours" {
		f.Kind, f.Summary = report.GPUFault, f.Summary+", and the kernel logged a GPU error against it"
		if g.faultWasHidden() {
			f.Summary, f.Advice = "the GPU faulted, and the process exited before the driver could write a dump", adviceUnknownKernel
			f.note(hiddenFault)
		}
	}
	if f.Kind != report.GPUWait && f.Kind != report.GPUFault && !f.isWedgedInDriver() {
		if !ended {
			f.Notes = append(f.Notes, g.kernelNotes(f)...)
		}
		return
	}
	notes, firm := g.kernelNotes(f), f.Blame == report.BlameProgram
	networkFailed := slices.ContainsFunc(r.Faults, func(fault report.Fault) bool { return fault.Class == "collective-network" })
	if f.Kind == report.GPUWait && len(f.culprits) > 0 && !firm && !networkFailed {
		s := g.suspect(f.culprits[0])
		f.Blame, f.Advice, firm = s.blame, cmp.Or(s.advice, f.Advice), s.firm
		if g.collectivesDiffer(g.kernelGroups(f)) != "" {
			f.Blame, f.Advice = report.BlameProgram, "every rank must make the same collective calls, in the same order"
		}
		if s.note != "" {
			notes = append(notes, s.note)
		}
	}
	f.Notes = append(notes, f.Notes...)
	if found {
		f.weighRecord(record, firm)
	}
}

func (f *finding) isWedgedInDriver() bool {
	if f.Kind != report.Uninterruptible {
		return false
	}
	return f.Blame == report.BlameMachine || f.culprits[0].wait.Kind == report.WaitGPU || f.culprits[0].gpu.Call != ""
}

// weighRecord lets the kernel's log decide the blame. Where that is firmly the program's, only a hardware error changes it.
func (f *finding) weighRecord(record report.KernelRecord, firm bool) {
	switch {
	case isOwnFault(record):
		f.Blame, f.Advice = report.BlameProgram, cmp.Or(f.faultAdvice(record), f.Advice)
	case firm && !isHardwareError(record):
	case record.BeforeStart:
		f.Blame, f.Certainty = report.BlameMachine, report.Likely
		f.Advice = "reset the GPU or reboot the runner, then run the test again"
		f.note("the GPU had logged an error before the start, and no reset has succeeded since")
	case record.Blame == report.BlameMachine:
		f.Blame, f.Certainty, f.Advice = report.BlameMachine, report.Likely, adviceMachine
	case f.Kind == report.GPUWait:
		f.Blame = report.BlameUnknown // an error that either can cause
	}
}

func (f *finding) faultAdvice(record report.KernelRecord) string {
	// After an Xid the calls fail, so one that only shares our name is probably a neighbour's.
	isDoubtful := record.Class == "xid" && record.Job != "ours"
	if f.Kind != report.GPUWait || isDoubtful {
		return ""
	}
	return "a kernel of this job's made a fault, and the GPU has stood still since: check its indices and pointers"
}

// isOwnFault also holds in a container, where the record's pid is the host's, and only its name can rule the job out.
func isOwnFault(r report.KernelRecord) bool {
	isUnattributed := r.Job == "" && r.Process != ""
	mayBeOurs := r.Job == "ours" || isUnattributed
	return mayBeOurs && !r.BeforeStart && r.Blame == report.BlameProgram
}

// isStrayXid reports whether r is a fault that none of the processes of a hung tree can have made.
// NVIDIA's driver stops only the process that faults, so it does not explain their wait.
func (g *graph) isStrayXid(r report.KernelRecord) bool {
	if r.Class != "xid" || r.Blame != report.BlameProgram || r.Job == "ours" || hasEnded(g.report) {
		return false
	}
	return !slices.ContainsFunc(g.processes, func(p *process) bool {
		return r.Process != "" && slices.ContainsFunc(p.members, func(t *thread) bool { return t.Name == r.Process })
	})
}

func isHardwareError(r report.KernelRecord) bool {
	return !r.BeforeStart && r.Blame == report.BlameMachine && r.Class == "ras"
}

// markOtherGPUs marks the kernel's records of the GPUs that the tree did not use.
func (g *graph) markOtherGPUs() {
	for i := range g.report.KernelLog.Records {
		record := &g.report.KernelLog.Records[i]
		record.OtherGPU = g.onOtherDevice(record.Device)
	}
}

// tellingRecord returns the kernel's GPU error that best explains trouble on the tree's own devices.
func (g *graph) tellingRecord() (best report.KernelRecord, found bool) {
	weight := func(r report.KernelRecord) int {
		switch {
		case r.Harmless, r.OtherGPU, r.Class == "oom", r.Class == "hung-task", r.BeforeStart && r.Cleared:
			return 0
		case r.Blame == report.BlameProgram && (r.BeforeStart || r.Job == "other"):
			return 0 // a program's fault ends with that program
		case g.isStrayXid(r):
			return 0
		case isHardwareError(r):
			return 4
		case isOwnFault(r), !r.BeforeStart && r.Blame == report.BlameMachine:
			return 3 // whichever came first has caused the other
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

// ownDevices returns those that the tree used, or all if that is not known.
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
