//go:build linux

package device

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// cards reads the DRM devices of both vendors.
func (f *files) cards(sysfs string) []device {
	loads := amdLoads(sysfs)
	return each(names(sysfs, "class/drm"), func(card string) (d device) {
		number, ok := strings.CutPrefix(card, "card")
		if !ok || !isDecimal(number) { // a render node or a connector
			return d
		}
		dir := filepath.Join(sysfs, "class/drm", card, "device")
		switch f.text(dir, "vendor") {
		case "0x1002":
			d.Vendor = amd
		case "0x10de":
			d.Vendor = nvidia
		default:
			return d
		}
		target, _ := filepath.EvalSymlinks(dir)
		d.Address = cmp.Or(pciAddress(filepath.Base(target)), pciAddress(fields(f.text(dir, "uevent"), "=")["PCI_SLOT_NAME"]))
		d.id = f.text(dir, "device")
		d.nodes = []string{"/dev/dri/" + card}
		for _, node := range names(dir, "drm") {
			d.nodes = append(d.nodes, "/dev/dri/"+node)
		}
		if d.Vendor == amd {
			f.readAMD(&d.Device, dir, filepath.Join(sysfs, "kernel/debug/dri", number))
			f.readLoad(&d.Device, dir, loads[card]) // last, as it is the likeliest to block
		}
		return d
	})
}

func (f *files) readAMD(d *report.Device, dir, debugDir string) {
	d.Model = f.text(dir, "product_name")
	for _, file := range names(dir, "fw_version") {
		if name, ok := strings.CutSuffix(file, "_fw_version"); ok {
			setFirmware(d, name, f.text(dir, "fw_version", file))
		}
	}
	if !hasFirmware(*d) {
		parseFirmwareInfo(d, f.text(debugDir, "amdgpu_firmware_info"))
	}
	setFirmware(d, "vbios", f.text(dir, "vbios_version"))
}

// parseFirmwareInfo reads debugfs's "NAME feature version: 38, firmware version: 0x0000003e".
func parseFirmwareInfo(d *report.Device, text string) {
	for line := range strings.Lines(text) {
		if version, ok := strings.CutPrefix(line, "VBIOS version:"); ok {
			setFirmware(d, "vbios", strings.TrimSpace(version))
		}
		name, rest, _ := strings.Cut(line, " feature version:")
		_, rest, _ = strings.Cut(rest, "firmware version:")
		if words := strings.Fields(rest); len(words) > 0 {
			setFirmware(d, name, words[0])
		}
	}
}

// kfdNodes reads the GPUs, or their partitions, in KFD's topology.
func (f *files) kfdNodes(sysfs string) []device {
	dir := filepath.Join(sysfs, "class/kfd/kfd/topology/nodes")
	return each(names(dir), func(node string) device {
		d := parseKFDNode(f.text(dir, node, "properties"))
		d.kfdID = f.text(dir, node, "gpu_id")
		return d
	})
}

// AMDAddresses maps the path of each AMD GPU's render node, and its id in KFD's topology, to its PCI address.
func AMDAddresses(ctx context.Context, sysfs string) map[string]string {
	f, addresses := &files{ctx: ctx}, map[string]string{}
	for _, d := range f.kfdNodes(cmp.Or(sysfs, "/sys")) {
		for _, name := range append(d.nodes, d.kfdID) {
			addresses[name] = d.Address
		}
	}
	delete(addresses, "")
	return addresses
}

func parseKFDNode(text string) (d device) {
	properties := fields(text, " ")
	number := func(name string) uint64 {
		n, _ := strconv.ParseUint(properties[name], 10, 32)
		return n
	}
	if number("simd_count") == 0 { // a CPU
		return d
	}
	d.Vendor = amd
	if v := number("gfx_target_version"); v != 0 {
		d.Target = fmt.Sprintf("gfx%d%x%x", v/10000, v/100%100, v%100)
	}
	if location := number("location_id"); location != 0 {
		// The low three bits are the function or a partition's number.
		d.Address = fmt.Sprintf("%04x:%02x:%02x.0", number("domain"), location>>8&0xff, location>>3&0x1f)
	}
	if minor := number("drm_render_minor"); minor != 0 {
		d.nodes = []string{fmt.Sprintf("/dev/dri/renderD%d", minor)}
	}
	if id := number("device_id"); id != 0 {
		d.id = fmt.Sprintf("0x%04x", id)
	}
	setFirmware(&d.Device, "mec", fmt.Sprintf("0x%08x", number("fw_version")))
	setFirmware(&d.Device, "sdma", fmt.Sprintf("0x%08x", number("sdma_fw_version")))
	return d
}

// amdDriver returns the version of AMD's own module, or else of the kernel whose module it is.
func (f *files) amdDriver(sysfs, proc string) string {
	if version := f.text(sysfs, "module/amdgpu/version"); version != "" {
		return "amdgpu " + version
	}
	if release := f.text(proc, "sys/kernel/osrelease"); release != "" && len(names(sysfs, "module/amdgpu")) > 0 {
		return "amdgpu of Linux " + release
	}
	return ""
}

func (f *files) nvidiaGPUs(proc string) []device {
	dir := filepath.Join(proc, "driver/nvidia/gpus")
	return each(names(dir), func(address string) (d device) {
		if d.Address = pciAddress(address); d.Address == "" {
			return d
		}
		info := fields(f.text(dir, address, "information"), ":")
		d.Vendor, d.Model = nvidia, known(info["Model"])
		setFirmware(&d.Device, "vbios", known(info["Video BIOS"]))
		setFirmware(&d.Device, "gsp", known(info["GPU Firmware"]))
		if minor := info["Device Minor"]; isDecimal(minor) {
			d.nodes = []string{"/dev/nvidia" + minor}
		}
		return d
	})
}

func (f *files) nvidiaDriver(sysfs, proc string) string {
	line, _, _ := strings.Cut(f.text(proc, "driver/nvidia/version"), "\n")
	for word := range strings.FieldsSeq(line + " " + f.text(sysfs, "module/nvidia/version")) {
		if strings.Contains(word, ".") && isDecimal(strings.ReplaceAll(word, ".", "")) {
			return "nvidia " + word
		}
	}
	return ""
}

// known returns "" for the ways in which the vendors say that they do not know.
func known(value string) string {
	if value == "N/A" || value == "Unknown" || strings.HasPrefix(value, "[") || strings.HasPrefix(value, "??") {
		return ""
	}
	return value
}
