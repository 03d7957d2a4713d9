//go:build linux

package gpudebug

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// How much of a kernel a report keeps: the commonest of each.
const (
	maxStacks  = 16
	maxStopPCs = 32
)

// A wave is one AMD wave or NVIDIA warp.
type wave struct {
	kernel string
	pc     report.Address
	frames []report.Frame
}

func (w *wave) addFrame(number int, f report.Frame) {
	if number == 0 {
		w.frames = nil
	}
	if number == len(w.frames) && number < maxFrames {
		w.frames = append(w.frames, f)
	}
}

// outermost returns the function at the bottom of the stack, which is the kernel.
func (w *wave) outermost() string {
	if len(w.frames) == 0 || len(w.frames) == maxFrames {
		return ""
	}
	return w.frames[len(w.frames)-1].Function
}

// group returns the kernels that the debugger listed and those of the waves,
// with equal stacks counted.
func group(listed []string, waves []*wave) []report.Kernel {
	byKernel := map[string][]*wave{}
	for _, name := range listed {
		byKernel[name] = nil
	}
	for _, w := range waves {
		name := cmp.Or(w.kernel, w.outermost(), "unknown kernel")
		byKernel[name] = append(byKernel[name], w)
	}
	var kernels []report.Kernel
	for _, name := range slices.Sorted(maps.Keys(byKernel)) {
		waves := byKernel[name]
		kernels = append(kernels, report.Kernel{
			Name: name, Stacks: stacksOf(name, waves), Waves: report.Waves{WaveCount: len(waves), StopPCs: stopPCsOf(waves)},
		})
	}
	slices.SortStableFunc(kernels, func(a, b report.Kernel) int { return b.WaveCount - a.WaveCount })
	return kernels
}

func stacksOf(kernel string, waves []*wave) (stacks []report.WaveStack) {
	places := map[string]int{}
	for _, w := range waves {
		if len(w.frames) == 0 {
			continue
		}
		key := stackKey(w.frames)
		if _, seen := places[key]; !seen {
			places[key] = len(stacks)
			stacks = append(stacks, report.WaveStack{Frames: w.frames, Hint: Hint(kernel, w.frames)})
		}
		stacks[places[key]].Count++
	}
	slices.SortStableFunc(stacks, func(a, b report.WaveStack) int { return b.Count - a.Count })
	return stacks[:min(len(stacks), maxStacks)]
}

// stackKey leaves out the addresses of named frames: waves in one loop stop all over it.
func stackKey(frames []report.Frame) string {
	var key strings.Builder
	for _, f := range frames {
		fmt.Fprintln(&key, cmp.Or(f.Function, f.PC.String()), f.File, f.Line)
	}
	return key.String()
}

func stopPCsOf(waves []*wave) map[report.Address]int {
	counts := map[report.Address]int{}
	for _, w := range waves {
		if w.pc != 0 {
			counts[w.pc]++
		}
	}
	if len(counts) == 0 {
		return nil
	}
	pcs := slices.SortedFunc(maps.Keys(counts), func(a, b report.Address) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	for _, pc := range pcs[min(len(pcs), maxStopPCs):] {
		delete(counts, pc)
	}
	return counts
}
