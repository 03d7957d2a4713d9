//go:build linux

package device

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/hangwatch/hangwatch/internal/system/tool"
	"github.com/hangwatch/hangwatch/report"
)

var vendorTools = [...]struct {
	vendor, name, install string
	ask                   func(context.Context) ([]report.Device, error)
}{
	{amd, "amd-smi", "install amd-smi-lib, or add /opt/rocm/bin to PATH", askAMD},
	{nvidia, "nvidia-smi", "put it on PATH; in a container, add utility to NVIDIA_DRIVER_CAPABILITIES", askNVIDIA},
}

var errHung = errors.New("did not answer in time")

// askTools runs the tool of each vendor whose GPUs are not fully described, or
// of both when there seem to be no GPUs.
func askTools(ctx context.Context, have []device) (found []report.Device, gaps []report.Gap) {
	var answers [len(vendorTools)][]report.Device
	var errs [len(vendorTools)]error
	var wg sync.WaitGroup
	for i, t := range &vendorTools {
		needed := slices.ContainsFunc(have, func(d device) bool { return d.Vendor == t.vendor && !complete(d.Device) })
		worthAsking := needed || len(have) == 0
		switch _, err := exec.LookPath(t.name); {
		case err != nil && needed:
			gaps = append(gaps, gap(fmt.Sprintf("%s is not on PATH, so a part of the %s GPU's state is missing", t.name, t.vendor), t.install))
		case err == nil && worthAsking:
			wg.Go(func() { answers[i], errs[i] = t.ask(ctx) })
		}
	}
	wg.Wait()
	for i, t := range &vendorTools {
		found = append(found, answers[i]...)
		if errors.Is(errs[i], errHung) {
			gaps = append(gaps, gap(t.name+" "+errs[i].Error(), mayBeStuck))
		} else if errs[i] != nil {
			gaps = append(gaps, gap(t.name+" "+errs[i].Error(), "run "+t.name+" by hand; it needs the GPU's nodes in /dev and a driver of its own version"))
		}
	}
	return found, gaps
}

func complete(d report.Device) bool {
	return d.Model != "" && d.Target != "" && hasFirmware(d) && d.BusyPercent != nil && d.MemoryTotal != 0
}

// failure says what went wrong with a tool, or returns nil.
func failure(r tool.Result, understood bool) error {
	switch {
	case r.TimedOut:
		return errHung
	case r.Err != nil:
		return fmt.Errorf("could not be run: %w", r.Err)
	case r.ExitCode != 0:
		return fmt.Errorf("exited with status %d: %.120q", r.ExitCode, firstLine(r.Output))
	case !understood:
		return fmt.Errorf("printed what is not understood: %.120q", firstLine(r.Output))
	}
	return nil
}

func firstLine(output []byte) string {
	line, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
	return strings.TrimSpace(line)
}
