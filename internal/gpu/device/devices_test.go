//go:build linux

package device

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const (
	card0   = "sys/class/drm/card0/device/"
	card1   = "sys/class/drm/card1/device/"
	kfd     = "sys/class/kfd/kfd/topology/nodes/"
	nvidia0 = "proc/driver/nvidia/gpus/0000:3b:00.0/information"
)

// tree writes files under a new folder. Those in bin are scripts, and all that PATH holds.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		if strings.HasPrefix(name, "bin/") {
			content = "#!/bin/sh\nPATH='" + os.Getenv("PATH") + "'\n" + content
		}
		require.NoError(t, os.MkdirAll(filepath.Join(root, filepath.Dir(name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content+"\n"), 0o755))
	}
	t.Setenv("PATH", filepath.Join(root, "bin"))
	return root
}

func options(root string, askTools bool, open ...string) Options {
	return Options{Sysfs: root + "/sys", Proc: root + "/proc", AskTools: askTools, Open: open}
}

func TestNoGPU(t *testing.T) {
	devices, gaps := Devices(t.Context(), options(tree(t, map[string]string{card0 + "vendor": "0x1a03"}), true))
	assert.Empty(t, devices)
	assert.Empty(t, gaps)
}

func TestAMDFromFiles(t *testing.T) {
	root := tree(t, map[string]string{
		"sys/module/amdgpu/version":              "6.10.5",
		"sys/class/drm/card0-DP-1/device/vendor": "0x1002",
		card0 + "vendor":                         "0x1002",
		card0 + "uevent":                         "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:c1:00.0",
		card0 + "product_name":                   "Instinct MI300X",
		card0 + "gpu_busy_percent":               "0",
		card0 + "mem_info_vram_total":            "4096",
		card0 + "mem_info_vram_used":             "1024",
		card0 + "vbios_version":                  "113-A",
		card0 + "fw_version/mec_fw_version":      "0x000000b1",
		card0 + "fw_version/uvd_fw_version":      "0x00000000",
		card0 + "drm/renderD128/dev":             "226:128",
		card1 + "vendor":                         "0x1002",
		card1 + "device":                         "0x740f",
		card1 + "gpu_busy_percent":               "nonsense",
		card1 + "drm/renderD136/dev":             "226:136",
		kfd + "0/properties":                     "cpu_cores_count 8\nsimd_count 0",
		kfd + "1/properties":                     "simd_count 152\ngfx_target_version 90402\nlocation_id 49408\ndrm_render_minor 128\nfw_version 1",
		kfd + "2/properties":                     "simd_count 152\ngfx_target_version 90402\nlocation_id 49409\ndrm_render_minor 129",
		kfd + "3/properties":                     "simd_count 416\ngfx_target_version 90010\nlocation_id 53504\ndrm_render_minor 136",
		"sys/kernel/debug/dri/1/amdgpu_firmware_info": "RLC SRLC feature version: 1, firmware version: 0x00000002\n" +
			"SMC feature version: 0, program: 0, firmware version: 0x00443f00 (68.63.0)\nVBIOS version: 113-B",
	})
	devices, gaps := Devices(t.Context(), options(root, false, "/dev/kfd", "/dev/dri/renderD129"))
	assert.Empty(t, gaps)
	assert.Equal(t, []report.Device{{
		Address: "0000:c1:00.0", Vendor: amd, Model: "Instinct MI300X", Target: "gfx942", Driver: "amdgpu 6.10.5", Used: true,
		Firmware: map[string]string{"mec": "0x000000b1", "vbios": "113-A"}, BusyPercent: new(0), MemoryUsed: 1024, MemoryTotal: 4096,
	}, {
		Address: "0000:d1:00.0", Vendor: amd, Model: "device 0x740f", Target: "gfx90a", Driver: "amdgpu 6.10.5",
		Firmware: map[string]string{"rlc_srlc": "0x00000002", "smc": "0x00443f00", "vbios": "113-B"},
	}}, devices)
}

func TestLoadOfEveryAMDCard(t *testing.T) {
	files := map[string]string{}
	for card, busy := range map[string]string{"0": "97", "1": "", "17": "40"} {
		dir := "sys/class/drm/card" + card + "/device/"
		files[dir+"vendor"], files[dir+"mem_info_vram_total"] = "0x1002", "4096"
		files[dir+"uevent"] = "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:" + card + ":00.0"
		if busy != "" {
			files[dir+"gpu_busy_percent"] = busy
		}
	}
	devices, _ := Devices(t.Context(), options(tree(t, files), false))
	require.Len(t, devices, 3)
	for i, want := range []*int{new(97), nil, new(40)} {
		assert.Equal(t, want, devices[i].BusyPercent, devices[i].Address)
		assert.EqualValues(t, 4096, devices[i].MemoryTotal, devices[i].Address)
	}
}

const nvidiaRow = "00000000:3B:00.0, NVIDIA H100, 570.86.10, 96.00.74, 100, 500, 81559"

func TestNVIDIAFromFilesAndTool(t *testing.T) {
	root := tree(t, map[string]string{
		"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.10  Release Build\nGCC version:  gcc 12.2",
		nvidia0:                      "Model: \t\t NVIDIA H100\nVideo BIOS: \t ??.??.??\nDevice Minor: \t 2\nGPU Firmware: \t 570.86.10",
		card0 + "vendor":             "0x10de", // another container's
		card0 + "uevent":             "PCI_SLOT_NAME=0000:5e:00.0",
		"bin/nvidia-smi":             "echo '" + nvidiaRow + ", 9.0'",
		"bin/amd-smi":                "exit 1",
	})
	devices, gaps := Devices(t.Context(), options(root, true, "/dev/nvidia2"))
	assert.Empty(t, gaps)
	assert.Equal(t, []report.Device{{
		Address: "0000:3b:00.0", Vendor: nvidia, Model: "NVIDIA H100", Target: "sm_90", Driver: "nvidia 570.86.10", Used: true,
		Firmware: map[string]string{"gsp": "570.86.10", "vbios": "96.00.74"}, BusyPercent: new(100), MemoryUsed: 500 << 20, MemoryTotal: 81559 << 20,
	}}, devices)
}

const amdStatic = `{"gpu_data": [{"gpu": 0, "bus": {"bdf": "0000:c1:00.0"}, "vbios": "N/A",
	"asic": {"market_name": "Radeon", "target_graphics_version": "gfx1100"}, "driver": {"version": "6.8.5"}}]}`

func TestToolsAlone(t *testing.T) {
	root := tree(t, map[string]string{
		"bin/nvidia-smi": `case $1 in *compute_cap) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;; esac
			echo '` + nvidiaRow + `'`,
		"bin/amd-smi": `echo '[WARNING] not in the render group' >&2; case $1 in
			static) echo '` + amdStatic + `';;
			metric) echo '[{"gpu": 0, "usage": {"gfx_activity": {"value": 7, "unit": "%"}}, "mem_usage": {"total_vram": "16 MB", "used_vram": 2}}]';;
			firmware) echo '[{"gpu": 0, "fw_list": [{"fw_id": "CP_MES", "fw_version": 124}]}]';; esac`,
	})
	devices, gaps := Devices(t.Context(), options(root, true, "/dev/nvidia0"))
	assert.Empty(t, gaps)
	require.Len(t, devices, 2)
	assert.True(t, devices[0].Used)
	assert.Equal(t, report.Device{
		Address: "0000:c1:00.0", Vendor: amd, Model: "Radeon", Target: "gfx1100", Driver: "amdgpu 6.8.5",
		Firmware: map[string]string{"cp_mes": "124"}, BusyPercent: new(7), MemoryUsed: 2 << 20, MemoryTotal: 16 << 20,
	}, devices[1])
}

func TestToolGaps(t *testing.T) {
	for want, script := range map[string]string{
		"nvidia-smi is not on PATH": "",
		`not understood: "a, b"`:    "echo a, b",
		`status 18: "mismatch"`:     "echo mismatch; exit 18",
		"did not answer in time":    `: >"$0.started"; exec sleep 600`,
	} {
		t.Run(want, func(t *testing.T) {
			files := map[string]string{nvidia0: "Model: A"}
			if script != "" {
				files["bin/nvidia-smi"] = script
			}
			root := tree(t, files)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan []report.Gap)
			go func() {
				devices, gaps := Devices(ctx, options(root, true))
				assert.Len(t, devices, 1)
				done <- gaps
			}()
			if strings.Contains(script, "sleep") {
				testprog.Until(t, "the tool runs", func() bool { _, err := os.Stat(root + "/bin/nvidia-smi.started"); return err == nil })
				cancel()
			}
			gaps := <-done
			require.Len(t, gaps, 1)
			assert.Equal(t, "gpu", gaps[0].Source)
			assert.Contains(t, gaps[0].Reason, want)
		})
	}
}

func TestFileThatBlocks(t *testing.T) {
	root := tree(t, map[string]string{card0 + "vendor": "0x1002", card0 + "product_name": "Radeon"})
	busy := filepath.Join(root, card0, "gpu_busy_percent")
	require.NoError(t, unix.Mkfifo(busy, 0o600))
	devices, gaps := Devices(t.Context(), options(root, false))
	assert.Equal(t, []report.Device{{Vendor: amd, Model: "Radeon"}}, devices)
	require.Len(t, gaps, 1)
	assert.Contains(t, gaps[0].Reason, busy)
	require.NoError(t, os.WriteFile(busy, nil, 0o600), "releasing the reader")
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{amdStatic, nvidiaRow, "simd_count 1\nlocation_id 8", "ME feature version: 1, firmware version: 0x1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		node := parseKFDNode(text).Device
		parseFirmwareInfo(&node, text)
		for _, d := range append(append(parseNVIDIA(text), amdDevices(parseAMD([]byte(text)))...), node) {
			assert.Equal(t, pciAddress(d.Address), d.Address)
			assert.True(t, d.BusyPercent == nil || *d.BusyPercent <= 100)
		}
	})
}
