//go:build linux

package device

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

const nvidiaQuery = "--query-gpu=pci.bus_id,name,driver_version,vbios_version,utilization.gpu,memory.used,memory.total"

func askNVIDIA(ctx context.Context) ([]report.Device, error) {
	run := func(query string) tool.Result {
		return tool.Run(ctx, tool.Command{Argv: []string{"nvidia-smi", query, "--format=csv,noheader,nounits"}})
	}
	result := run(nvidiaQuery + ",compute_cap")
	if result.ExitCode != 0 && bytes.Contains(result.Output, []byte("compute_cap")) { // an older driver refuses the whole query
		result = run(nvidiaQuery)
	}
	// One lost GPU fails the command, but the others are still listed.
	devices := parseNVIDIA(string(result.Output))
	return devices, failure(result, len(devices) > 0)
}

func parseNVIDIA(output string) (devices []report.Device) {
	for line := range strings.Lines(output) {
		values := strings.Split(line, ",")
		for i, value := range values {
			values[i] = known(strings.TrimSpace(value))
		}
		isRow := len(values) == 7 || len(values) == 8
		if !isRow || pciAddress(values[0]) == "" {
			continue
		}
		d := report.Device{
			Address: pciAddress(values[0]), Vendor: nvidia, Model: values[1],
			BusyPercent: percent(values[4]), MemoryUsed: mebibytes(values[5]), MemoryTotal: mebibytes(values[6]),
		}
		if values[2] != "" {
			d.Driver = "nvidia " + values[2]
		}
		setFirmware(&d, "vbios", values[3])
		if capability := strings.ReplaceAll(values[len(values)-1], ".", ""); len(values) == 8 && isDecimal(capability) {
			d.Target = "sm_" + capability
		}
		devices = append(devices, d)
	}
	return devices
}

func mebibytes(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0
	}
	return n << 20
}
