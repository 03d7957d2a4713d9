package kmsg

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

const devicePath = "/dev/kmsg"

// How many bytes are read at most, so that a flood cannot hold the caller up.
const (
	pollBudget = 1 << 20
	logBudget  = 16 << 20
	// maxBacklog is how far before the start a regular file is read.
	maxBacklog = 8 << 20
)

// A source is a log that can be read without blocking.
type source interface {
	// drain gives p what is new, stopping after about budget bytes.
	drain(p *parser, budget int) error
	Close() error
}

// A Follower reads a kernel log as it grows. It is safe for concurrent use.
type Follower struct {
	path string

	mu     sync.Mutex
	source source // nil once closed
	parser parser
	failed bool
}

// Follow marks the present end of the log at path, which may be the kernel's
// device, a regular file or a FIFO; "" means /dev/kmsg. It reads nothing yet.
// What the log already holds will be marked BeforeStart.
//
// On systems other than Linux the error is [errors.ErrUnsupported].
func Follow(path string) (*Follower, error) {
	path = cmp.Or(path, devicePath)
	s, err := open(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &Follower{path: path, source: s}, nil
}

// Poll reads what is new, before the kernel overwrites it. It never blocks,
// and leaves the rest of a flood for the next call.
func (f *Follower) Poll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.poll(pollBudget)
}

func (f *Follower) poll(budget int) {
	if f.source != nil {
		f.failed = f.source.drain(&f.parser, budget) != nil
	}
}

// Log polls and returns the classified records so far, ordered by when each
// last came. The Follower goes on following.
func (f *Follower) Log() report.KernelLog {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.poll(logBudget)
	log := f.parser.snapshot()
	log.Source = f.path
	log.Readable = !f.failed || len(log.Records) > 0
	return log
}

// Close releases the log. [Follower.Log] still returns what was read before.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.source
	if s == nil {
		return nil
	}
	f.source = nil
	return s.Close()
}

// Explain turns the error of [Follow] for path into a gap with its remedy.
func Explain(path string, err error) report.Gap {
	path = cmp.Or(path, devicePath)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	gap := report.Gap{Source: "kernel_log", Reason: fmt.Sprintf("cannot read %s: %v", path, err)}
	switch missing, denied := errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission); {
	case errors.Is(err, errors.ErrUnsupported):
		gap.Remedy = "run on Linux"
	case missing && path == devicePath:
		gap.Remedy = "add --device /dev/kmsg --cap-add SYSLOG to the container"
	case denied && path == devicePath, denied && isKernelDevice(path):
		gap.Remedy = "run with CAP_SYSLOG (in a container: --device /dev/kmsg --cap-add SYSLOG), " +
			"or set the host's sysctl kernel.dmesg_restrict=0"
	case denied:
		gap.Remedy = "let this user read " + path
	default:
		gap.Remedy = "give --kmsg the path of the kernel's log device, or of a file or FIFO that receives the log"
	}
	return gap
}
