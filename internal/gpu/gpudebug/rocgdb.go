//go:build linux

package gpudebug

import (
	"cmp"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// rocgdbCommands lists the waves before it unwinds them, which may not finish in time.
func rocgdbCommands() []string {
	return []string{"info dispatches", "info threads", "thread apply all -c " + backtrace}
}

var (
	// The sizes of the grid, the cluster and the work-group, and the fences, come before the kernel.
	dispatchRow = lazy(`AMDGPU Dispatch (\S+) \(PKID \d+\) +(?:(?:\[[\d, ]+\]|-) +)+(?:(?:(?:B|[AR][as])\|?)+ +)?(\S.*)`)
	// Its groups are the wave's id, the dispatch's, the wave's name and the rest.
	waveID = lazy(`AMDGPU Wave ((\S+):[\d?]+) \S*[\d?](?: +"([^"]*)")?(.*)`)
)

func parseRocgdb(output string) ([]report.Kernel, bool) {
	dispatches := map[string]string{}
	byID := map[string]*wave{}
	var listed []string
	var waves []*wave
	var current *wave // whose backtrace is being printed
	dispatchOf, nameOf := map[*wave]string{}, map[*wave]string{}

	for line := range strings.Lines(output) {
		line = strings.TrimRight(line, "\r\n")
		if number, frame, ok := parseNumbered(line); ok {
			if current != nil {
				current.addFrame(number, frame)
			}
			continue
		}
		if m := dispatchRow().FindStringSubmatch(line); m != nil {
			dispatches[m[1]] = functionName(m[2])
			listed = append(listed, dispatches[m[1]])
			continue
		}
		heading := strings.HasPrefix(line, "Thread ")
		if heading {
			current = nil
		}
		m := waveID().FindStringSubmatch(line)
		if m == nil || strings.HasPrefix(line, "[") { // a notice, such as of a switch of threads
			continue
		}
		w := byID[m[1]]
		if w == nil {
			w = &wave{}
			byID[m[1]], dispatchOf[w], nameOf[w] = w, m[2], m[3]
			waves = append(waves, w)
		}
		if heading {
			current = w
		} else if strings.Contains(m[4], " (") && !strings.HasPrefix(strings.TrimSpace(m[4]), "(") {
			w.addFrame(0, parseFrame(m[4]))
		}
	}
	for _, w := range waves {
		// A wave's own name may be shortened, so it comes last.
		w.kernel = cmp.Or(dispatches[dispatchOf[w]], w.outermost(), nameOf[w])
		if len(w.frames) > 0 {
			w.pc = w.frames[0].PC
		}
	}
	kernels := group(listed, waves)
	return kernels, len(kernels) > 0 || strings.Contains(output, "No dispatches are currently active")
}
