//go:build linux

package device

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// deadline bounds all of [Devices].
const deadline = 3 * time.Second

const (
	amd    = "AMD"
	nvidia = "NVIDIA"
)

// Options says where to look for GPUs.
type Options struct {
	// Sysfs and Proc are mount points; they default to /sys and /proc.
	Sysfs, Proc string
	// Open lists the paths under /dev that the watched tree had open.
	Open []string
	// AskTools allows amd-smi and nvidia-smi to be run for what the files do not say.
	AskTools bool
}

// A device is a GPU while it is being pieced together.
type device struct {
	report.Device
	// nodes are its paths under /dev.
	nodes []string
	// id is its PCI device id, which stands in for an unknown model.
	id string
	// kfdID is its id in KFD's topology.
	kfdID string
}

// Devices describes the machine's GPUs, in the order of their addresses. It
// returns within about 3 s, whatever state they are in.
func Devices(ctx context.Context, o Options) ([]report.Device, []report.Gap) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	devices, gaps := readFiles(ctx, cmp.Or(o.Sysfs, "/sys"), cmp.Or(o.Proc, "/proc"))
	if o.AskTools {
		found, toolGaps := askTools(ctx, devices)
		for _, d := range found {
			devices = merge(devices, device{Device: d})
		}
		gaps = append(gaps, toolGaps...)
	}
	slices.SortStableFunc(devices, func(a, b device) int { return cmp.Compare(a.Address, b.Address) })

	var described []report.Device
	for _, d := range devices {
		if d.Model == "" && d.id != "" {
			d.Model = "device " + d.id
		}
		d.Used = slices.ContainsFunc(o.Open, func(path string) bool { return owns(devices, d, path) })
		described = append(described, d.Device)
	}
	return described, gaps
}

// owns reports whether path is one of d's nodes. Where those are not known,
// a vendor's only GPU must be the one behind that vendor's nodes.
func owns(all []device, d device, path string) bool {
	if len(d.nodes) > 0 {
		return slices.Contains(d.nodes, path)
	}
	if slices.ContainsFunc(all, func(other device) bool { return other.Vendor == d.Vendor && other.Address != d.Address }) {
		return false
	}
	if d.Vendor == amd {
		return path == "/dev/kfd"
	}
	minor, ok := strings.CutPrefix(path, "/dev/nvidia")
	return ok && isDecimal(minor)
}

// merge adds what more says to the device that it is about, or else adds it as a new one.
func merge(devices []device, more device) []device {
	i := slices.IndexFunc(devices, func(d device) bool {
		sameSlot := d.Address != "" && slot(d.Address) == slot(more.Address)
		return sameSlot || slices.ContainsFunc(d.nodes, func(node string) bool { return slices.Contains(more.nodes, node) })
	})
	if i < 0 {
		i = slices.IndexFunc(devices, func(d device) bool { return d.Address == "" && more.nodes == nil && d.Vendor == more.Vendor })
	}
	if i < 0 {
		return append(devices, more)
	}
	d := &devices[i]
	d.nodes = append(d.nodes, more.nodes...)
	d.id = cmp.Or(d.id, more.id)
	d.Address = cmp.Or(d.Address, more.Address)
	d.Model = cmp.Or(d.Model, more.Model)
	d.Target = cmp.Or(d.Target, more.Target)
	d.Driver = cmp.Or(d.Driver, more.Driver)
	d.BusyPercent = cmp.Or(d.BusyPercent, more.BusyPercent)
	if d.MemoryTotal == 0 {
		d.MemoryUsed, d.MemoryTotal = more.MemoryUsed, more.MemoryTotal
	}
	// Sources name the same firmware differently, so their lists are not mixed.
	listed := hasFirmware(d.Device)
	for name, version := range more.Firmware {
		mayAdd := !listed || name == "vbios"
		if mayAdd && d.Firmware[name] == "" {
			setFirmware(&d.Device, name, version)
		}
	}
	return devices
}

// hasFirmware reports whether more is known than the video BIOS.
func hasFirmware(d report.Device) bool {
	if _, vbios := d.Firmware["vbios"]; vbios {
		return len(d.Firmware) > 1
	}
	return len(d.Firmware) > 0
}

func setFirmware(d *report.Device, name, version string) {
	if name == "" || version == "" || version == "0x00000000" {
		return
	}
	if d.Firmware == nil {
		d.Firmware = map[string]string{}
	}
	d.Firmware[strings.ReplaceAll(strings.ToLower(name), " ", "_")] = version
}

// slot drops an address's function, which for a partitioned GPU is the partition.
func slot(address string) string {
	slot, _, _ := strings.Cut(address, ".")
	return slot
}

func isDecimal(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

func gap(reason, remedy string) report.Gap {
	return report.Gap{Source: "gpu", Reason: reason, Remedy: remedy}
}
