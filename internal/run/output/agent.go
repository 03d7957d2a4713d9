package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

var agentKeywords = [...]string{
	": pc=0x", "(stopped, reason", "scalar registers:", "vector registers:", "Disassembly for function ", "Disassembly:",
	"End of disassembly.", "wavefront(s) found in", "[rocr debug agent]", "rocm-debug-agent", "Queue error (HSA_",
}

const (
	// disassemblyLines bounds the search for the marked instruction under a header.
	disassemblyLines = 200
	// maxSites bounds the distinct places at which waves are counted.
	maxSites = 1024
	// maxStopPCs bounds the addresses that a summary lists.
	maxStopPCs     = 64
	maxKernels     = 16
	maxInstruction = 200
)

// An agent folds the report of the ROCm debug agent, which prints hundreds of lines for each wave.
type agent struct {
	spoke bool
	waves map[site]int
	code  map[report.Address]instruction
	// function is the one whose disassembly is being printed.
	function string
	lastPC   report.Address
	at       report.Seconds
	// leadIn is an old version's line on an error that is no memory fault.
	leadIn string

	// sawDetail says that registers or code came, which belong to some wave.
	sawDetail bool
	// puzzle is the first wave header that was not understood.
	puzzle string
	// complaint is the first error about the agent itself.
	complaint string
}

// A site is where and why waves stopped. A wave that was merely running has no reason.
type site struct {
	kernel, reason string
	pc             report.Address
}

type instruction struct{ function, text string }

func (a *agent) clone() agent {
	c := *a
	c.waves, c.code = maps.Clone(a.waves), maps.Clone(a.code)
	return c
}

// read reports whether the line was the agent's, and how many lines after it are wanted.
func (a *agent) read(line string, at report.Seconds, unfinished bool) (wanted int, ok bool) {
	trimmed := strings.TrimSpace(line)
	switch {
	case isWaveHeader(line):
		if s, ok := parseWave(trimmed); ok {
			a.count(s, 1, at)
		} else if a.puzzle == "" && !unfinished {
			a.puzzle = shorten(trimmed, maxInstruction)
		}
	case strings.Contains(line, " wavefront(s) found in @PC: "):
		before, after, _ := strings.Cut(line, " wavefront(s) found in @PC: ")
		n, err := strconv.ParseUint(before[len(strings.TrimRight(before, "0123456789")):], 10, 20)
		if pc, _, ok := cutAddress(after); ok && err == nil {
			a.count(site{pc: pc, reason: unstatedReason}, int(n), at)
		}
	case strings.Contains(line, "Disassembly for function "):
		_, name, _ := strings.Cut(trimmed, "Disassembly for function ")
		a.function, a.sawDetail = shorten(strings.TrimSuffix(name, ":"), maxName), true
		a.describe(a.lastPC, "")
		wanted = disassemblyLines
	case a.spoke && strings.HasSuffix(trimmed, "Disassembly:"):
		a.function, wanted = "", disassemblyLines
	case a.spoke && strings.Contains(line, "=> 0x"):
		_, marked, _ := strings.Cut(trimmed, "=> ")
		pc, rest, ok := cutAddress(marked)
		if _, text, found := strings.Cut(rest, ":  "); ok && found {
			a.describe(pc, shorten(strings.Join(strings.Fields(text), " "), maxInstruction))
		}
	case strings.HasSuffix(trimmed, "scalar registers:"), strings.HasSuffix(trimmed, "vector registers:"):
		a.sawDetail = true
	case strings.Contains(line, "Queue error (HSA_"):
		a.spoke, a.leadIn = true, shorten(trimmed, maxMessage)
		return 0, false
	case strings.Contains(line, "rocm-debug-agent") && containsAny(line, agentComplaints[:]):
		a.complaint = cmp.Or(a.complaint, shorten(trimmed, maxMessage))
	case strings.Contains(line, "[rocr debug agent]"):
		a.spoke = true
		return 0, false
	default:
		return 0, false
	}
	a.spoke = true
	return wanted, true
}

var agentComplaints = [...]string{"rocm-debug-agent: error", "failed to load"}

// unstatedReason stands for the reason that the agent's first version does not print.
const unstatedReason = "?"

func isWaveHeader(line string) bool {
	id := indexWordStart(line, "wave_")
	return id >= 0 && digits(line[id+len("wave_"):]) > 0 && containsAny(line[id:], []string{": pc=", "(stopped, reason"})
}

// parseWave reads "wave_N: pc=0xPC (kernel_code_entry=0xADDR <NAME>, ...) (stopped, reason: REASON)",
// where the middle part may be missing, and the last may be "(running)".
func parseWave(line string) (s site, ok bool) {
	_, rest, _ := strings.Cut(line, ": pc=")
	if s.pc, rest, ok = cutAddress(rest); !ok {
		return s, false
	}
	const stopped = "(stopped, reason: "
	if i := strings.LastIndex(rest, stopped); i >= 0 {
		reason, _, closed := strings.Cut(rest[i+len(stopped):], ")")
		if !closed || reason == "" {
			return s, false
		}
		if reason != "NONE" {
			s.reason = shorten(reason, maxInstruction)
		}
		rest = rest[:i]
	} else if !strings.Contains(rest, "(running)") {
		return s, false
	}
	if open, end := strings.Index(rest, " <"), strings.LastIndexByte(rest, '>'); open >= 0 && end > open {
		s.kernel = shorten(rest[open+2:end], maxName)
	}
	return s, true
}

func cutAddress(s string) (address report.Address, rest string, ok bool) {
	s, ok = strings.CutPrefix(s, "0x")
	rest = strings.TrimLeft(s, "0123456789abcdefABCDEF")
	n, err := strconv.ParseUint(s[:len(s)-len(rest)], 16, 64)
	return report.Address(n), rest, ok && err == nil
}

func (a *agent) count(s site, waves int, at report.Seconds) {
	if a.waves == nil {
		a.waves, a.code = map[site]int{}, map[report.Address]instruction{}
	}
	a.lastPC = s.pc
	// Past the limit a wave is counted without its address, and further on without the rest.
	if a.waves[s] == 0 && len(a.waves) >= maxSites {
		s.pc = 0
	}
	if a.waves[s] == 0 && len(a.waves) >= 2*maxSites {
		if s.kernel = ""; s.reason != "" {
			s.reason = unstatedReason
		}
	}
	a.waves[s] += waves
	if _, known := a.code[s.pc]; !known && s.pc != 0 {
		a.code[s.pc] = instruction{}
	}
	if s.reason != "" {
		a.at = at
	}
}

// describe notes the code at an address where some wave is.
func (a *agent) describe(pc report.Address, text string) {
	if old, ok := a.code[pc]; ok && old.text == "" {
		a.code[pc] = instruction{a.function, text}
	}
}

func (a *agent) kernelAt(s site) string { return cmp.Or(s.kernel, a.code[s.pc].function) }

// summarize adds up the waves at the chosen sites, and counts them by kernel.
func (a *agent) summarize(chosen func(site) bool) (report.Waves, map[string]int) {
	sum := report.Waves{Reasons: map[string]int{}, StopPCs: map[report.Address]int{}, Instructions: map[report.Address]string{}}
	kernels := map[string]int{}
	for s, n := range a.waves {
		if !chosen(s) {
			continue
		}
		sum.WaveCount += n
		kernels[a.kernelAt(s)] += n
		if s.pc != 0 {
			sum.StopPCs[s.pc] += n
		}
		for reason := range strings.SplitSeq(s.reason, "|") {
			if reason != "" && reason != unstatedReason {
				sum.Reasons[strings.TrimSpace(reason)] += n
			}
		}
	}
	for i, pc := range commonestFirst(sum.StopPCs) {
		if i >= maxStopPCs {
			delete(sum.StopPCs, pc)
		} else if text := a.code[pc].text; text != "" {
			sum.Instructions[pc] = text
		}
	}
	return sum, kernels
}

func commonestFirst[K cmp.Ordered](counts map[K]int) []K {
	return slices.SortedFunc(maps.Keys(counts), func(a, b K) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b))
	})
}

// foldInto makes one fault of the stopped waves and the runtime's lines on the same event.
func (a *agent) foldInto(list []report.Fault) []report.Fault {
	waves, kernels := a.summarize(func(s site) bool { return s.reason != "" })
	if waves.WaveCount == 0 {
		return list
	}
	stopsWaves := func(f report.Fault) bool {
		return f.Class == memoryFault || f.Class == gpuAssert || f.Class == gpuException
	}
	first := slices.IndexFunc(list, stopsWaves)
	if first < 0 {
		message := "The ROCm debug agent reported stopped waves"
		if reasons := commonestFirst(waves.Reasons); len(reasons) > 0 {
			message += ": " + shorten(strings.Join(reasons, ", "), maxMessage)
		}
		first, list = len(list), append(list, report.Fault{Class: classOfReasons(waves.Reasons), Message: cmp.Or(a.leadIn, message), Count: 1})
	}
	fault := list[first]
	fault.Waves, fault.At = waves, max(fault.At, a.at)
	delete(kernels, "")
	if names := commonestFirst(kernels); len(names) > 0 {
		fault.Kernel = names[0]
	}
	return slices.Insert(slices.DeleteFunc(list, stopsWaves), first, fault)
}

func classOfReasons(reasons map[string]int) string {
	switch {
	case reasons["ECC_ERROR"] > 0:
		return gpuHardware
	case len(reasons) == 0 || reasons["MEMORY_VIOLATION"] > 0 || reasons["ADDRESS_ERROR"] > 0:
		return memoryFault
	}
	return gpuException
}

func (a *agent) runningKernels() []report.Kernel {
	var kernels []report.Kernel
	_, counts := a.summarize(func(s site) bool { return s.reason == "" })
	for _, name := range commonestFirst(counts)[:min(len(counts), maxKernels)] {
		waves, _ := a.summarize(func(s site) bool { return s.reason == "" && a.kernelAt(s) == name })
		kernels = append(kernels, report.Kernel{Name: name, SeenBy: "debug agent", Waves: waves})
	}
	return kernels
}

func (a *agent) gaps() []report.Gap {
	const source, readIt = "debug_agent", "read the agent's report in the command's output; this version's format is new to hangwatch"
	var gaps []report.Gap
	if a.complaint != "" {
		gaps = append(gaps, report.Gap{
			Source: source, Reason: "the ROCm debug agent failed: " + a.complaint,
			Remedy: "install the rocm-debug-agent package of the ROCm version that the program uses",
		})
	}
	if a.puzzle != "" {
		gaps = append(gaps, report.Gap{
			Source: source, Reason: fmt.Sprintf("a wave in the ROCm debug agent's output was not understood: %q", a.puzzle), Remedy: readIt,
		})
	} else if a.sawDetail && len(a.waves) == 0 {
		gaps = append(gaps, report.Gap{Source: source, Reason: "the ROCm debug agent's output was not understood: no wave was found in it", Remedy: readIt})
	}
	return gaps
}
