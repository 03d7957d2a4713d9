//go:build linux

package device

import (
	"github.com/prometheus/procfs/sysfs"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// amdLoads returns the memory and busy figures of AMD's cards, by name. It knows
// only card0 to card9, and none of them if one card blocks or gives no number.
func amdLoads(root string) map[string]*sysfs.ClassDRMCardAMDGPUStats {
	cards, _ := stall.Within(filePatience, func() (cards []sysfs.ClassDRMCardAMDGPUStats) {
		if fs, err := sysfs.NewFS(root); err == nil {
			_ = memory.Guard(func() { cards, _ = fs.ClassDRMCardAMDGPUStats() })
		}
		return cards
	})
	loads := map[string]*sysfs.ClassDRMCardAMDGPUStats{}
	for i := range cards {
		loads[cards[i].Name] = &cards[i]
	}
	return loads
}

// readLoad takes a card's figures from load, and reads those that it lacks.
func (f *files) readLoad(d *report.Device, dir string, load *sysfs.ClassDRMCardAMDGPUStats) {
	if load == nil {
		load = &sysfs.ClassDRMCardAMDGPUStats{MemoryVRAMSize: f.number(dir, "mem_info_vram_total"), MemoryVRAMUsed: f.number(dir, "mem_info_vram_used")}
	}
	d.MemoryTotal, d.MemoryUsed = load.MemoryVRAMSize, load.MemoryVRAMUsed
	if load.GPUBusyPercent != 0 {
		d.BusyPercent = new(int(load.GPUBusyPercent))
		return
	}
	// procfs also gives 0 for a GPU that refuses to answer, and an idle GPU is evidence against the machine.
	d.BusyPercent = percent(f.text(dir, "gpu_busy_percent"))
}
