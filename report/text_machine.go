package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// GPUErrors counts the records that report an error of a GPU's, harmless ones aside.
func (k KernelLog) GPUErrors() (n int) {
	for _, record := range k.Records {
		if record.isGPUError() {
			n++
		}
	}
	return n
}

func (k KernelRecord) isGPUError() bool {
	return !k.Harmless && k.Class != "oom" && k.Class != "hung-task"
}

// chiefRecord picks the record for the first screen: any from the run, and an older one only if the GPU is in question.
func (r *Report) chiefRecord() (chief KernelRecord, found bool) {
	best := 0
	for _, record := range r.KernelLog.Records {
		weight := 0
		switch {
		case record.Harmless, record.OtherGPU:
		case record.Class == "xid" && record.Job == "other" && record.Blame == BlameProgram: // the driver stops that job alone
		case !record.BeforeStart && record.Job == "ours":
			weight = 4
		case !record.BeforeStart && record.Job == "":
			weight = 3
		case record.isGPUError() && !record.Cleared && record.Blame != BlameProgram && r.Verdict.Blame == BlameMachine:
			weight = 2
		case !record.BeforeStart:
			weight = 1
		}
		if weight > best {
			chief, best = record, weight
		}
	}
	return chief, best > 0
}

func (k KernelRecord) context() string {
	text := "during the run"
	if k.BeforeStart {
		text = "before the start"
	}
	if k.Job == "other" {
		text += ", another job's"
	}
	if k.OtherGPU {
		text += ", another GPU's"
	}
	if k.Cleared {
		text += ", cleared by a reset"
	}
	return text
}

// isBygone reports whether the record is from before the run, and can have no bearing on it.
func (k KernelRecord) isBygone() bool {
	if !k.BeforeStart || k.Job == "ours" {
		return false
	}
	return k.Harmless || k.Cleared || k.OtherGPU || k.Blame == BlameProgram || k.Class == "oom"
}

func (r *Report) kernelLogSummary() string {
	source := cmp.Or(r.KernelLog.Source, "the kernel log")
	if n := r.KernelLog.GPUErrors(); n > 0 {
		return counted(n, "GPU error") + " in " + source
	}
	return "no GPU errors in " + source
}

func (r *Report) kernelLogLines(most int) (p page) {
	log := r.KernelLog
	if r.Verdict != nil {
		log.Records = slices.DeleteFunc(slices.Clone(log.Records), KernelRecord.isBygone)
	}
	if len(log.Records) == 0 && log.Lost == 0 {
		return nil
	}
	p.add(bold, "kernel log")
	if older := max(0, len(log.Records)-most) + log.Omitted; older > 0 {
		p.add(dim, "  ... %s before these", counted(older, "record"))
	}
	for _, record := range log.Records[max(0, len(log.Records)-most):] {
		p.add(plain, "  %s: %s%s", record.Class, shorten(record.Message, 240), times(record.Count))
		var facts []string
		if r.Verdict != nil {
			facts = append(facts, record.context())
		} else if record.Cleared {
			facts = append(facts, "cleared by a reset")
		}
		if record.PID != 0 {
			facts = append(facts, strings.TrimSpace(fmt.Sprintf("%s pid %d", record.Process, record.PID)))
		}
		if record.Blame != "" && !record.Harmless {
			facts = append(facts, "blame: "+string(record.Blame))
		}
		if len(facts) > 0 {
			p.add(dim, "      %s (%s)", record.Explanation, strings.Join(facts, "; "))
		} else {
			p.add(dim, "      %s", record.Explanation)
		}
	}
	if log.Lost > 0 {
		p.add(dim, "  the kernel overwrote %s before they were read", counted(log.Lost, "record"))
	}
	return p
}

func (r *Report) faultLines() (p page) {
	const most = 4
	for _, fault := range r.Faults[:min(len(r.Faults), most)] {
		if len(r.Faults) == 1 && fault.WaveCount == 0 && fault.Count <= 1 {
			break // the first screen has said it all
		}
		p.add(bold, "%s%s: %s", fault.Class, times(fault.Count), shorten(fault.Message, 200))
		if fault.Kernel != "" {
			p.add(accent, "  kernel: %s", shorten(fault.Kernel, 200))
		}
		p = append(p, fault.lines()...)
	}
	return p
}

func (w Waves) lines() (p page) {
	const most = 6
	if w.WaveCount == 0 {
		return nil
	}
	reasons := ""
	for _, reason := range slices.Sorted(maps.Keys(w.Reasons)) {
		reasons += fmt.Sprintf(", %d %s", w.Reasons[reason], reason)
	}
	p.add(plain, "  %s%s", counted(w.WaveCount, "wave"), shorten(reasons, 200))
	pcs := slices.SortedFunc(maps.Keys(w.StopPCs), func(a, b Address) int { return cmp.Or(w.StopPCs[b]-w.StopPCs[a], cmp.Compare(a, b)) })
	for _, pc := range pcs[:min(len(pcs), most)] {
		p.add(plain, "  %6d at %v  %s", w.StopPCs[pc], pc, w.Instructions[pc])
	}
	if len(pcs) > most {
		p.add(dim, "         ... and %d more addresses", len(pcs)-most)
	}
	return p
}

func (r *Report) deviceLines(inFull bool) (p page) {
	if len(r.Checks) > 0 && (r.GPU == nil || len(r.GPU.Devices) == 0) {
		return page{{plain, "no GPU found"}}
	}
	if r.GPU == nil {
		return nil
	}
	for _, d := range r.GPU.Devices {
		facts := []string{strings.TrimSpace(d.Vendor + " " + strings.TrimPrefix(d.Model, d.Vendor+" ")), d.Target}
		if d.Driver != "" {
			facts = append(facts, "driver "+d.Driver)
		}
		if d.BusyPercent != nil {
			facts = append(facts, fmt.Sprintf("%d%% busy", *d.BusyPercent))
		}
		if d.MemoryTotal > 0 {
			facts = append(facts, fmt.Sprintf("%d of %d MiB", d.MemoryUsed>>20, d.MemoryTotal>>20))
		}
		if d.Used {
			facts = append(facts, "used by the command")
		}
		p.add(bold, "%s: %s", strings.TrimSpace("GPU "+d.Address), strings.Join(slices.DeleteFunc(facts, func(s string) bool { return s == "" }), ", "))
		if inFull {
			p.pairs("  firmware: ", d.Firmware, " ")
		}
	}
	if inFull {
		p.pairs("GPU variables: ", r.GPU.Env, "=")
	}
	return p
}

// pairs lists a map after a title, a few entries a line.
func (p *page) pairs(title string, values map[string]string, between string) {
	const perLine = 5
	for names := range slices.Chunk(slices.Sorted(maps.Keys(values)), perLine) {
		for i, name := range names {
			names[i] = name + between + shorten(values[name], 80)
		}
		p.add(plain, "%s%s", title, strings.Join(names, ", "))
		title = strings.Repeat(" ", len(title))
	}
}

func (r *Report) checkLines() (p page) {
	for _, check := range r.Checks {
		if check.OK {
			p.add(plain, "  yes  %-14s %s", check.Name, check.Detail)
			continue
		}
		p.add(bold, "  NO   %-14s %s", check.Name, check.Detail)
		p.add(accent, "       %-14s to get it: %s", "", check.Remedy)
	}
	return p
}
