package inherited

import (
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// KeepIgnoring ignores the signals that this process is known to have been started with ignored, so that
// a child inherits that. Go's runtime does so for SIGHUP and SIGINT, and leaves no trace of most others.
func KeepIgnoring() {
	if isIgnored(unix.SIGTSTP) {
		signal.Ignore(unix.SIGTSTP)
	}
	if shellIgnoresPipe() {
		signal.Ignore(unix.SIGPIPE)
	}
}

// isIgnored asks the kernel, as signal.Ignored does not know of the signals that the runtime leaves alone.
func isIgnored(s unix.Signal) bool {
	const sigIgn = 1
	var action struct {
		handler uintptr
		_       [4]uint64
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0)
	return action.handler == sigIgn
}

// shellIgnoresPipe reports whether our parent is a shell that ignores SIGPIPE, as those under GitHub's runner and
// systemd do. A shell hands that on. Other parents tell nothing: Python and Node ignore it for themselves alone.
func shellIgnoresPipe() bool {
	parent := procfile.Dir(os.Getppid())
	if !procfile.ReadStatus(parent).Ignored.Has(int(unix.SIGPIPE)) {
		return false
	}
	// A script's process is named after the script, so the program is what counts.
	program, _ := os.Readlink(parent + "/exe")
	return slices.Contains([]string{"sh", "bash", "dash", "busybox"}, filepath.Base(program))
}
