package pytestwatch

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/deliver/redact"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// maxCaptured is how much is kept of the end of each captured stream.
const maxCaptured = 1 << 20

// captured returns what the running phase has printed.
func (w *watcher) captured() (stdout, stderr string) {
	if !w.Captured {
		return "", ""
	}
	return w.endOfFile(unix.Stdout), w.endOfFile(unix.Stderr)
}

// endOfFile reads one of pytest's temporary files, without moving its position.
func (w *watcher) endOfFile(fd int) string {
	path := procfile.Descriptor(w.PID, fd)
	var stat unix.Stat_t
	// One that has a name is the job's log: the test has turned the capture off.
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Nlink != 0 {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	skipped := max(stat.Size-maxCaptured, 0)
	text := make([]byte, stat.Size-skipped)
	n, _ := file.ReadAt(text, skipped)
	if skipped > 0 {
		return fmt.Sprintf("[%d bytes left out]\n%s", skipped, text[:n])
	}
	return string(text[:n])
}

// addEvidence adds kernels that have faulted, and the GPU faults that the test has printed, as a wrapper would have seen them.
func (w *watcher) addEvidence(rep *report.Report, faulted []report.Kernel) {
	if len(faulted) > 0 {
		rep.GPU = cmp.Or(rep.GPU, &report.GPU{})
		isRead := func(k report.Kernel) bool { return k.Fault != "" }
		rep.GPU.Kernels = append(slices.DeleteFunc(rep.GPU.Kernels, isRead), faulted...)
	}
	stdout, stderr := w.captured()
	scanner := output.NewScanner(time.Now())
	scanner.Stream().Scan([]byte(stdout), time.Now())
	scanner.Stream().Scan([]byte(stderr), time.Now())
	rep.Faults = scanner.Summary().Faults
	if learned := len(rep.Faults) > 0 || rep.GPU != nil; learned && len(rep.Processes) > 0 {
		diagnose.Report(rep)
	}
	hideSecrets(rep, scanner.Masks())
}

// hideSecrets covers what the watcher adds to an inspection's report, or writes without one.
func hideSecrets(rep *report.Report, masks []string) {
	var secrets redact.Redactor
	secrets.AddEnviron(os.Environ())
	for _, mask := range masks {
		secrets.AddValue(mask)
	}
	secrets.Report(rep)
}
