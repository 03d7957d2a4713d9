package load

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/gpu/cudadump"
	"github.com/hangwatch/hangwatch/report"
)

// isELF leaves a pipe unread.
func isELF(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	in, err := os.Open(path)
	if err != nil {
		return false
	}
	defer in.Close()
	head, _ := io.ReadAll(io.LimitReader(in, int64(len(elf.ELFMAG))))
	return cudadump.IsELF(head)
}

// fromGPUDumps returns one report with the kernels of all the dumps, which may be those of a job's ranks.
func fromGPUDumps(paths []string) (*report.Report, error) {
	r := &report.Report{Schema: report.Schema, Outcome: report.OutcomeSnapshot, GPU: &report.GPU{}}
	for _, path := range paths {
		dump, err := readGPUDump(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		for _, kernel := range dump.Kernels {
			kernel.PID = pidInName(path)
			r.GPU.Kernels = append(r.GPU.Kernels, kernel)
		}
		r.GPU.Devices = dump.Devices
	}
	diagnose.Report(r)
	return r, nil
}

func readGPUDump(path string) (*cudadump.Dump, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if !isELF(path) {
		return nil, errors.New("it is no GPU core dump, and reports cannot be shown together with one")
	}
	in, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return cudadump.Read(in, info.Size())
}

// pidInName reads "core.PID", and the driver's default of "core_TIME_HOST_PID.nvcudmp". The dump itself has no pid.
func pidInName(path string) int {
	match := regexp.MustCompile(`^core(?:\.(\d+)|_\d+_.+_(\d+)\.nvcudmp)$`).FindStringSubmatch(filepath.Base(path))
	if match == nil {
		return 0
	}
	pid, _ := strconv.Atoi(match[1] + match[2])
	return pid
}
