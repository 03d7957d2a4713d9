package inherited

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// Descriptors returns those above stderr that a child would inherit. Go opens none such.
func Descriptors() []int {
	const most = 1 << 16
	fds, _ := procfile.Numbers("/proc/self/fd", most)
	return slices.DeleteFunc(fds, func(fd int) bool {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		return fd <= unix.Stderr || err != nil || flags&unix.FD_CLOEXEC != 0
	})
}

// Release gives up descriptors, except those that lead to the same file as one of the needed paths.
// A standard one is left open on /dev/null.
func Release(fds []int, needed []string) {
	for _, fd := range fds {
		switch {
		case slices.ContainsFunc(needed, func(path string) bool { return leadsTo(fd, path) }):
		case fd > unix.Stderr:
			_ = unix.Close(fd)
		default:
			if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
				_ = unix.Dup3(null, fd, 0)
				_ = unix.Close(null)
			}
		}
	}
}

func leadsTo(fd int, path string) bool {
	var open, named unix.Stat_t
	if path == "" || unix.Stat(path, &named) != nil || unix.Fstat(fd, &open) != nil {
		return false
	}
	return open.Dev == named.Dev && open.Ino == named.Ino
}
