package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func (p htmlPage) output(r *Report) {
	if len(r.OutputTail) > 0 {
		p.printf("<h2>Last output</h2>")
		p.lines(r.OutputTail)
	}
	for i := range r.Processes {
		if process := &r.Processes[i]; process.UnflushedOutput != "" {
			p.printf("<h3>Printed by pid %d, but not flushed</h3><pre>%s</pre>\n", process.PID, process.UnflushedOutput)
		}
	}
}

func (p htmlPage) lines(lines []Line) {
	p.printf(`<div class="lines">`)
	for _, line := range lines {
		p.printf("<small>%s</small><div>%s", line.At.String(), line.Text)
		if line.Count > 1 {
			p.printf(" <em>×%d</em>", line.Count)
		}
		p.printf("</div>\n")
	}
	p.printf("</div>\n")
}

func (p htmlPage) faults(faults []Fault) {
	if len(faults) > 0 {
		p.printf("<h2>GPU errors in the output</h2>")
	}
	for _, f := range faults {
		p.printf("<h3>%s", f.Class)
		if f.Kernel != "" {
			p.printf(" in <code>%s</code>", f.Kernel)
		}
		p.printf(" <small>×%d, last at %s</small></h3><pre>%s</pre>\n", f.Count, f.At.String(), f.Message)
		p.waves(f.Waves)
	}
}

func (p htmlPage) waves(w Waves) {
	if w.WaveCount > 0 {
		p.printf("<p>%d waves", w.WaveCount)
		for _, reason := range slices.Sorted(maps.Keys(w.Reasons)) {
			p.printf(" · %d stopped by %s", w.Reasons[reason], reason)
		}
		p.printf("</p>")
	}
	if len(w.StopPCs) == 0 {
		return
	}
	pcs := slices.SortedFunc(maps.Keys(w.StopPCs), func(a, b Address) int {
		return cmp.Or(cmp.Compare(w.StopPCs[b], w.StopPCs[a]), cmp.Compare(a, b))
	})
	p.table([]string{"Waves", "Address", "Instruction"}, len(pcs), func(i int) []string {
		return []string{strconv.Itoa(w.StopPCs[pcs[i]]), pcs[i].String(), w.Instructions[pcs[i]]}
	})
}

func (p htmlPage) kernelLog(log KernelLog) {
	if len(log.Records) == 0 {
		return
	}
	p.printf("<h2>Kernel log</h2>")
	for _, record := range log.Records {
		facts := slices.DeleteFunc([]string{
			"×" + strconv.Itoa(record.Count), record.Device, record.Process,
			htmlIf(record.Blame != "", "blame: "+string(record.Blame)),
			htmlIf(record.BeforeStart, "before the start"), htmlIf(record.Job == "other", "another job's"),
			htmlIf(record.Cleared, "cleared by a reset"), htmlIf(record.Harmless, "harmless"),
		}, func(fact string) bool { return fact == "" })
		p.printf("<h3>%s <small>%s</small></h3><pre>%s</pre><p>%s</p>\n", record.Class, strings.Join(facts, " · "), record.Message, record.Explanation)
	}
	if missing := log.Lost + log.Omitted; missing > 0 {
		p.printf(`<p class="dim">%d more records were overwritten or left out.</p>`, missing)
	}
}

func (p htmlPage) gpu(gpu *GPU) {
	if gpu == nil {
		return
	}
	if len(gpu.Devices)+len(gpu.Kernels) > 0 {
		p.printf("<h2>GPUs</h2>")
	}
	if len(gpu.Devices) > 0 {
		p.table([]string{"Device", "Address", "Driver", "Busy", "Memory", "Firmware"}, len(gpu.Devices), func(i int) []string {
			d, busy, memory := gpu.Devices[i], "", ""
			if d.BusyPercent != nil {
				busy = strconv.Itoa(*d.BusyPercent) + "%"
			}
			if d.MemoryTotal > 0 {
				memory = fmt.Sprintf("%d of %d MiB", d.MemoryUsed>>20, d.MemoryTotal>>20)
			}
			name := cmp.Or(d.Model, d.Vendor) + " " + d.Target + htmlIf(d.Used, " (in use)")
			return []string{name, d.Address, d.Driver, busy, memory, htmlPairs(d.Firmware, " ", ", ")}
		})
	}
	for _, kernel := range gpu.Kernels {
		p.printf("<h3>Running <code>%s</code> <small>seen by %s</small></h3>", cmp.Or(kernel.Name, "an unnamed kernel"), kernel.SeenBy)
		p.waves(kernel.Waves)
		for _, stack := range kernel.Stacks {
			p.printf(`<p class="about">%d with this stack. %s</p>`, stack.Count, stack.Hint)
			p.frames(stack.Frames)
		}
	}
	if len(gpu.Env) > 0 {
		p.printf("<h2>GPU and rank variables</h2><pre>%s</pre>\n", htmlPairs(gpu.Env, "=", "\n"))
	}
}

func (p htmlPage) hook(h *Hook) {
	if h != nil {
		p.printf("<h2>On hang</h2><h3><code>%s</code> <small>status %d%s</small></h3><pre>%s</pre>\n",
			h.Command, h.ExitCode, htmlIf(h.TimedOut, ", timed out"), strings.Join(h.Output, "\n"))
	}
}

func (p htmlPage) rerun(again *Rerun) {
	if again == nil {
		return
	}
	result := "It did not happen again"
	if again.Reproduced {
		result = "It happened again"
	}
	p.printf("<h2>Traced rerun</h2><p>%s (%s, status %d).", result, again.Outcome, again.ExitCode)
	if again.Verdict != nil {
		p.printf(" %s", again.Verdict.Summary)
	}
	p.printf(`</p><p class="dim">%s</p>`, htmlPairs(again.Env, "=", " "))
	if len(again.OutputTail) > 0 {
		p.lines(again.OutputTail)
	}
}

func (p htmlPage) checks(checks []Check) {
	if len(checks) == 0 {
		return
	}
	p.printf("<h2>Checks</h2>")
	p.table([]string{"Check", "Works", "Detail", "Remedy"}, len(checks), func(i int) []string {
		return []string{checks[i].Name, cmp.Or(htmlIf(checks[i].OK, "yes"), "no"), checks[i].Detail, checks[i].Remedy}
	})
}

func (p htmlPage) gaps(gaps []Gap) {
	if len(gaps) == 0 {
		return
	}
	p.printf("<h2>Not read</h2>")
	p.table([]string{"Source", "Reason", "Remedy"}, len(gaps), func(i int) []string {
		return []string{gaps[i].Source, gaps[i].Reason, gaps[i].Remedy}
	})
}

func htmlPairs(values map[string]string, within, between string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+within+values[name])
	}
	return strings.Join(pairs, between)
}
