package output

import (
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// A log names many kernels, and the last of them is often not the one that
// faulted. Only the forms in this file are printed because of a fault.

var kernelKeywords = [...]string{"Kernel Name: ", "Kernel 'omp ", "OFFLOAD ERROR: Kernel '"}

// An announcement's fault comes within these many lines of its stream, where a launch
// trace may lie between, and within this time. It may come on the other stream.
const (
	announcementLines                = 48
	announcementTime  report.Seconds = 10
)

// An announcement is a kernel that a runtime names just before it reports the fault.
type announcement struct {
	kernel string
	// offload says that LLVM's offload runtime made it, and not HIP.
	offload   bool
	from      *Stream
	at        report.Seconds
	linesLeft int
}

func (a *announcement) age(from *Stream, at report.Seconds) {
	if at-a.at > announcementTime {
		a.linesLeft = 0
	} else if from == a.from {
		a.linesLeft = max(a.linesLeft-1, 0)
	}
}

func (a *announcement) read(from *Stream, line string, at report.Seconds) bool {
	name, isOffload := between(line, "Kernel '", "'")
	if isOffload {
		if symbol, ok := between(name, "(__omp_offloading_", ")"); ok {
			name = "__omp_offloading_" + symbol
		}
	} else {
		_, name, _ = strings.Cut(line, "Kernel Name: ")
		name = strings.TrimSpace(name)
	}
	if name == "" {
		return false
	}
	if sig, _ := classify(line); sig != nil {
		return false
	}
	if a.linesLeft > 0 && a.kernel != name {
		name = "" // several were running, and the text does not say which is at fault
	}
	*a = announcement{kernel: name, offload: isOffload, from: from, at: at, linesLeft: announcementLines}
	return true
}

// kernelOf returns the kernel that a fault's line names, or that its runtime announced.
func (a *announcement) kernelOf(line string) string {
	if _, rest, ok := strings.Cut(line, ", kernel: "); ok && strings.Contains(line, "GPU index: ") {
		if end := strings.LastIndexByte(rest, ']'); end >= 0 {
			return rest[:end]
		}
	}
	fromRuntime := []string{"HSA_STATUS_ERROR", "by GPU node"}
	if a.offload {
		fromRuntime = []string{"OFFLOAD ERROR", "AMDGPU fatal error", "emory access fault by GPU"}
	}
	if a.linesLeft == 0 || !containsAny(line, fromRuntime) {
		return ""
	}
	a.linesLeft = 0
	return a.kernel
}

const (
	sanitizerPrefix = "========= "
	sanitizerLines  = 4
)

// readSanitizerFrame takes the kernel from the lines under a compute-sanitizer error.
// The "at" line may name a device function; the last device frame is then the kernel.
func (f *faults) readSanitizerFrame(from *Stream, line string) bool {
	if f.sanitized == nil {
		return false
	}
	_, detail, ok := strings.Cut(line, sanitizerPrefix+" ")
	if !ok || strings.Contains(detail, "Saved host backtrace") || strings.Contains(detail, "Host Frame") {
		if f.wanted == 0 || strings.Contains(line, strings.TrimSpace(sanitizerPrefix)) {
			f.endSanitizerError()
		}
		return false
	}
	f.want(from, sanitizerLines)
	detail = strings.TrimSpace(detail)
	for _, lead := range [...]string{"at ", "Device Frame:"} {
		if frame, ok := strings.CutPrefix(detail, lead); ok {
			f.sanitized.Kernel = shorten(sanitizerFunction(strings.TrimSpace(frame)), maxName)
		}
	}
	return true
}

// sanitizerFunction reads "NAME+0x1a0 in FILE:LINE", or the older "0x1a0 in FILE:LINE:NAME"
// and "FILE:LINE:NAME [0x1a0]".
func sanitizerFunction(frame string) string {
	if end := strings.LastIndex(frame, "+0x"); end >= 0 {
		return frame[:end]
	}
	if strings.HasPrefix(frame, "0x") {
		_, frame, _ = strings.Cut(frame, " in ")
	}
	frame, _, _ = strings.Cut(frame, " [0x")
	if _, rest, ok := strings.Cut(frame, ":"); ok && digits(rest) > 0 {
		return strings.TrimPrefix(rest[digits(rest):], ":")
	}
	return frame
}
