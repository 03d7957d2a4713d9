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

// cudaCommands unwinds a sample of warps, since cuda-gdb has no command that
// unwinds them all: those of one SM, and one each of a few more SMs and
// devices. Its table of all warps then tells how many are at the same place.
func cudaCommands() []string {
	const focus = "cuda kernel device sm warp"
	commands := []string{"info cuda kernels", focus, backtrace}
	for _, sample := range [...]struct {
		coordinate string
		count      int
	}{{"warp", 32}, {"sm", 8}, {"device", 8}} {
		for i := range sample.count {
			commands = append(commands, fmt.Sprintf("cuda %s %d lane 0", sample.coordinate, i), focus, backtrace)
		}
	}
	return append(commands, "info cuda warps", "info cuda warps device any sm any")
}

var (
	// Kernel, [Parent,] Dev, Grid, Status, SMs Mask, GridDim, BlockDim, Invocation.
	kernelRow = lazy(`^[* ] *(\d+) .* 0x[[:xdigit:]]+ +\([\d,]+\) +\([\d,]+\) +([^\s(].*|\(anon.*)`)
	focusLine = lazy(`\bkernel (\d+),.* device (\d+), sm (\d+), warp (\d+)`)
	smHeading = lazy(`^Device (\d+) SM (\d+)`)
	// Wp, Active Lanes Mask, Divergent Lanes Mask, Active PC, Kernel, BlockIdx, ...
	warpRow = lazy(`^[* ] *(\d+) +0x[[:xdigit:]]+ +0x[[:xdigit:]]+ +(0x[[:xdigit:]]+) +(\d+) +\(`)
)

// cudaOutput is what cuda-gdb has said so far. Kernels go by its ids for them.
type cudaOutput struct {
	names map[string]string
	warps []*wave
	// places finds a warp by "DEVICE/SM/WARP".
	places map[string]*wave
	focus  *wave
	sm     string
	// unplaced is the last stack that came without a focus. It may be the host's.
	unplaced wave
}

func parseCUDA(output string) ([]report.Kernel, bool) {
	c := cudaOutput{names: map[string]string{}, places: map[string]*wave{}}
	for line := range strings.Lines(output) {
		c.parseLine(strings.TrimRight(line, "\r\n"))
	}
	c.shareStacks()
	for _, w := range c.warps {
		w.kernel = c.names[w.kernel]
	}
	listed := slices.Collect(maps.Values(c.names))
	if name := c.unplaced.kernel; len(c.warps) == 0 && name != "" {
		if len(listed) == 1 {
			c.unplaced.kernel = listed[0]
		}
		c.warps = append(c.warps, &c.unplaced)
	}
	kernels := group(listed, c.warps)
	return kernels, len(kernels) > 0 || strings.Contains(output, "No CUDA kernels")
}

func (c *cudaOutput) parseLine(line string) {
	if number, frame, ok := parseNumbered(line); ok {
		cmp.Or(c.focus, &c.unplaced).addFrame(number, frame)
		if c.focus == nil && launchSize().MatchString(line) {
			c.unplaced.kernel = frame.Function
		}
	} else if m := warpRow().FindStringSubmatch(line); m != nil {
		c.warp(c.sm+m[1], m[3]).pc = address(m[2])
	} else if m := smHeading().FindStringSubmatch(line); m != nil {
		c.sm = m[1] + "/" + m[2] + "/"
	} else if m := kernelRow().FindStringSubmatch(line); m != nil {
		c.names[m[1]] = functionName(m[2])
	} else if m := focusLine().FindStringSubmatch(line); m != nil {
		c.focus = c.warp(m[2]+"/"+m[3]+"/"+m[4], m[1])
	}
}

func (c *cudaOutput) warp(place, kernel string) *wave {
	if c.places[place] == nil {
		c.places[place] = &wave{kernel: kernel}
		c.warps = append(c.warps, c.places[place])
	}
	return c.places[place]
}

// shareStacks gives each warp outside the sample the stack of one inside it
// that is at the same instruction of the same kernel.
func (c *cudaOutput) shareStacks() {
	type place struct {
		kernel string
		pc     report.Address
	}
	stacks := map[place][]report.Frame{}
	for _, w := range c.warps {
		if w.pc != 0 && w.frames != nil {
			stacks[place{w.kernel, w.pc}] = w.frames
		}
	}
	for _, w := range c.warps {
		if w.frames == nil {
			w.frames = stacks[place{w.kernel, w.pc}]
		}
	}
}
