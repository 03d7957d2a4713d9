package inherited

import (
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// KeepIgnoringPipe ignores SIGPIPE if this process is known to have been started with it ignored,
// so that a child inherits that. Go's runtime leaves no trace of it.
func KeepIgnoringPipe() {
	if shellIgnoresPipe() {
		signal.Ignore(unix.SIGPIPE)
	}
}

// shellIgnoresPipe reports whether our parent is a shell that ignores SIGPIPE, as those under GitHub's runner and
// systemd do. A shell hands that on. Other parents tell nothing: Python and Node ignore it for themselves alone.
func shellIgnoresPipe() bool {
	parent := procfile.Dir(os.Getppid())
	// A script's process is named after the script, so the program is what counts.
	program, _ := os.Readlink(parent + "/exe")
	isShell := slices.Contains([]string{"sh", "bash", "dash", "busybox"}, filepath.Base(program))
	return isShell && procfile.ReadStatus(parent).Ignored.Has(int(unix.SIGPIPE))
}
