//go:build linux

package device

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// Some files ask the GPU's firmware, and block while it is sick.
const (
	filePatience = 500 * time.Millisecond
	// filesDeadline leaves the tools a part of the whole deadline.
	filesDeadline = 2 * time.Second
	maxFile       = 64 << 10
)

// files reads the kernel's small files, and gives up on those that block.
type files struct {
	ctx context.Context

	mu      sync.Mutex
	blocked []string
}

// text returns a file's trimmed content, or "" when it is missing, fails or blocks.
func (f *files) text(elem ...string) string {
	if f.ctx.Err() != nil {
		return ""
	}
	path := filepath.Join(elem...)
	content := make(chan []byte, 1)
	go func() { content <- readSmall(path) }()
	select {
	case data := <-content:
		return strings.TrimSpace(string(data))
	case <-time.After(filePatience):
	case <-f.ctx.Done():
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.blocked = append(f.blocked, path)
	return ""
}

func readSmall(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxFile))
	return data
}

func (f *files) number(elem ...string) uint64 {
	n, _ := strconv.ParseUint(f.text(elem...), 10, 64)
	return n
}

// names lists a folder, or nothing when it cannot.
func names(elem ...string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(elem...))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// fields splits each line of text into a key and a value.
func fields(text, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, separator); ok {
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return values
}

// each calls read for all items at once, so that one sick GPU does not cost
// the others their time, and returns the devices that it found.
func each(items []string, read func(string) device) []device {
	devices := make([]device, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { devices[i] = read(item) })
	}
	wg.Wait()
	return slices.DeleteFunc(devices, func(d device) bool { return d.Vendor == "" })
}

// readFiles describes the GPUs from sysfs, debugfs and procfs.
func readFiles(ctx context.Context, sysfs, proc string) (devices []device, gaps []report.Gap) {
	ctx, cancel := context.WithTimeout(ctx, filesDeadline)
	defer cancel()
	f := &files{ctx: ctx}

	var cards, nodes []device
	var wg sync.WaitGroup
	wg.Go(func() { cards = f.cards(sysfs) })
	wg.Go(func() { nodes = f.kfdNodes(sysfs) })
	wg.Go(func() { devices = f.nvidiaGPUs(proc) })
	drivers := map[string]string{amd: f.amdDriver(sysfs, proc), nvidia: f.nvidiaDriver(sysfs, proc)}
	wg.Wait()

	// In a container sysfs shows all of the host's cards, but NVIDIA's list only the container's.
	listed := slices.Clone(devices)
	for _, d := range slices.Concat(cards, nodes) {
		if d.Vendor != nvidia || len(listed) == 0 || slices.ContainsFunc(listed, func(l device) bool { return l.Address == d.Address }) {
			devices = merge(devices, d)
		}
	}
	for i := range devices {
		devices[i].Driver = drivers[devices[i].Vendor]
	}
	if len(f.blocked) > 0 {
		reason := fmt.Sprintf("reading %s did not finish", slices.Min(f.blocked))
		if others := len(f.blocked) - 1; others > 0 {
			reason += fmt.Sprintf(", nor did %d more", others)
		}
		gaps = append(gaps, gap(reason, mayBeStuck))
	}
	return devices, gaps
}

const mayBeStuck = "the GPU or its driver may be stuck: look at the kernel log, and reset the GPU or restart the machine"

// pciAddress returns text as sysfs spells an address, or "" when it is none.
func pciAddress(text string) string {
	var domain, bus, slot, function uint
	if _, err := fmt.Sscanf(text+"\n", "%x:%x:%x.%x\n", &domain, &bus, &slot, &function); err != nil {
		return ""
	}
	return fmt.Sprintf("%04x:%02x:%02x.%x", domain, bus, slot, function)
}

// percent returns nil unless text is a number from 0 to 100.
func percent(text string) *int {
	if n, err := strconv.Atoi(text); err == nil && 0 <= n && n <= 100 {
		return &n
	}
	return nil
}
