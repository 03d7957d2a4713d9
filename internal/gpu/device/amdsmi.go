//go:build linux

package device

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

func askAMD(ctx context.Context) ([]report.Device, error) {
	commands := [...][]string{
		{"amd-smi", "static", "--json"},
		{"amd-smi", "metric", "--usage", "--mem-usage", "--json"},
		{"amd-smi", "firmware", "--json"},
	}
	var rows [len(commands)][]any
	var errs [len(commands)]error
	var wg sync.WaitGroup
	for i, argv := range commands {
		wg.Go(func() {
			result := tool.Run(ctx, tool.Command{Argv: argv, MaxOutput: 4 << 20})
			rows[i] = parseAMD(result.Output)
			errs[i] = failure(result, len(rows[i]) > 0)
		})
	}
	wg.Wait()
	return amdDevices(rows[:]...), cmp.Or(errs[:]...)
}

// parseAMD returns the object for each GPU. Releases differ in whether the
// list is wrapped, and may print warnings before it.
func parseAMD(output []byte) (rows []any) {
	const maxWarnings = 20
	for range maxWarnings {
		var value any
		if json.NewDecoder(bytes.NewReader(output)).Decode(&value) == nil {
			if wrapped := field(value, "gpu_data"); wrapped != nil {
				value = wrapped
			}
			list, ok := value.([]any)
			if !ok {
				list = []any{value}
			}
			for _, row := range list {
				if text(row, "gpu") != "" {
					rows = append(rows, row)
				}
			}
			if rows != nil {
				break
			}
		}
		_, output, _ = bytes.Cut(output, []byte("\n"))
	}
	return rows
}

// amdDevices joins the rows of several commands by their GPU's index.
func amdDevices(answers ...[]any) (devices []report.Device) {
	places := map[string]int{}
	for _, rows := range answers {
		for _, row := range rows {
			index := text(row, "gpu")
			if _, seen := places[index]; !seen {
				places[index] = len(devices)
				devices = append(devices, report.Device{Vendor: amd})
			}
			readAMDRow(&devices[places[index]], row)
		}
	}
	// Without an address, the figures of one of several GPUs cannot be matched with sysfs's.
	if len(devices) > 1 && devices[0].Address == "" {
		return nil
	}
	return devices
}

func readAMDRow(d *report.Device, row any) {
	d.Address = cmp.Or(d.Address, pciAddress(text(row, "bus", "bdf")))
	d.Model = cmp.Or(d.Model, text(row, "asic", "market_name"))
	d.Target = cmp.Or(d.Target, text(row, "asic", "target_graphics_version"))
	if version := cmp.Or(text(row, "driver", "version"), text(row, "driver", "driver_version")); version != "" {
		d.Driver = "amdgpu " + version
	}
	setFirmware(d, "vbios", cmp.Or(text(row, "vbios", "part_number"), text(row, "ifwi", "part_number")))
	list, _ := field(row, "fw_list").([]any)
	for _, entry := range list {
		setFirmware(d, text(entry, "fw_id"), text(entry, "fw_version"))
	}
	d.BusyPercent = cmp.Or(d.BusyPercent, percent(quantity(row, "usage", "gfx_activity")))
	d.MemoryUsed = cmp.Or(d.MemoryUsed, mebibytes(quantity(row, "mem_usage", "used_vram")))
	d.MemoryTotal = cmp.Or(d.MemoryTotal, mebibytes(quantity(row, "mem_usage", "total_vram")))
}

// field follows keys down from value. Any level may be the string "N/A" instead of an object.
func field(value any, keys ...string) any {
	for _, key := range keys {
		object, _ := value.(map[string]any)
		value = object[key]
	}
	return value
}

func text(value any, keys ...string) string {
	switch value := field(value, keys...).(type) {
	case string:
		return known(value)
	case float64:
		digits, _ := json.Marshal(value)
		return string(digits)
	}
	return ""
}

// quantity reads a number that is bare, followed by its unit, or an object with both.
func quantity(value any, keys ...string) string {
	value = field(value, keys...)
	number, _, _ := strings.Cut(cmp.Or(text(value), text(value, "value")), " ")
	return number
}
