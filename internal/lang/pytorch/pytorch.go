// Package pytorch reads a torch.distributed process's rank and flight recorder from its memory.
//
// PyTorch records each collective of NCCL and gloo by default. Its own ways to get at the record
// need variables set beforehand, and a thread of the job to answer. A read needs neither.
package pytorch

import (
	"path"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/report"
)

const (
	// rankSymbol is c10::GLOBAL_RANK, which init_process_group sets.
	rankSymbol = "_ZN3c10L11GLOBAL_RANKE"
	mostRanks  = 1 << 24
)

// recorderSymbols has, for each library, the names that the pointer to its recorder has had.
var recorderSymbols = map[string][]string{
	"libtorch_cpu.so":  {"_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"},
	"libtorch_cuda.so": gpuRecorderSymbols,
	"libtorch_hip.so":  gpuRecorderSymbols,
}

var gpuRecorderSymbols = []string{
	"_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance",
	"_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance",
	"_ZZN4c10d14FlightRecorder3getEvE8instance",
}

// Rank returns the process's rank in the default process group. ok is false if it has none.
// The environment lacks it where the program starts its own ranks, as with torch.multiprocessing.spawn.
func Rank(space *module.Space, mem *memory.Cache) (rank int, ok bool) {
	for _, m := range space.Modules(func(file string) bool { return strings.HasSuffix(file, "/libc10.so") }) {
		if addr, _, found := m.Symbol(rankSymbol); found {
			value, err := mem.Uint64(addr)
			return int(value), err == nil && value < mostRanks
		}
	}
	return 0, false
}

// A recorderAddress is that of the pointer to a library's recorder, in its file; 0 if it has none.
type recorderAddress uint64

// recorders returns the address of each flight recorder that is in use.
func recorders(space *module.Space, mem *memory.Cache) (found []uint64) {
	for _, m := range space.Modules(func(file string) bool { return recorderSymbols[path.Base(file)] != nil }) {
		// These libraries have half a million symbols, so ranks share the search.
		addr := module.Derived(m.File, func(*module.File) recorderAddress {
			for _, name := range recorderSymbols[path.Base(m.Path)] {
				if addr, _, ok := m.Symbol(name); ok {
					return recorderAddress(addr - m.Bias)
				}
			}
			return 0
		})
		if addr == 0 {
			continue
		}
		if recorder, err := mem.Uint64(uint64(addr) + m.Bias); err == nil && recorder != 0 {
			found = append(found, recorder)
		}
	}
	return found
}

// Collectives returns, oldest first, each group's first unfinished collectives and the last few before them.
func Collectives(space *module.Space, mem *memory.Cache) ([]report.Collective, error) {
	var all []report.Collective
	for _, recorder := range recorders(space, mem) {
		entries, err := readRecorder(mem, recorder)
		if err != nil {
			return nil, err
		}
		all = append(all, aroundTheHang(ofLivingGroups(entries))...)
	}
	return all, nil
}

// Finished returns the number of the default group's latest collective that has finished, or 0.
// Every rank takes part in those, so none is stuck while it rises.
func Finished(space *module.Space, mem *memory.Cache) (latest int) {
	if _, distributed := Rank(space, mem); !distributed {
		return 0
	}
	for _, recorder := range recorders(space, mem) {
		latest = max(latest, latestFinished(mem, recorder))
	}
	return latest
}

// ofLivingGroups drops the entries of a group that was destroyed, and whose name a later one has taken. That one counts afresh.
func ofLivingGroups(entries []report.Collective) (kept []report.Collective) {
	latest, first := map[string]int{}, map[string]int{}
	for i, c := range entries {
		if c.Sequence < latest[c.Group] {
			first[c.Group] = i
		}
		latest[c.Group] = c.Sequence
	}
	for i, c := range entries {
		if i >= first[c.Group] {
			kept = append(kept, c)
		}
	}
	return kept
}

// aroundTheHang keeps what a comparison of ranks needs. A rank can be thousands of collectives ahead of its GPU.
func aroundTheHang(entries []report.Collective) (kept []report.Collective) {
	const finished, unfinished, most = 4, 8, 128
	type window struct {
		last int // the sequence number of its first unfinished collective, or else its latest
		open bool
	}
	windows := map[string]window{}
	for _, c := range entries {
		if !windows[c.Group].open {
			windows[c.Group] = window{c.Sequence, !c.Finished}
		}
	}
	for _, c := range entries {
		if last := windows[c.Group].last; last-finished <= c.Sequence && c.Sequence < last+unfinished {
			kept = append(kept, c)
		}
	}
	return kept[max(0, len(kept)-most):]
}
