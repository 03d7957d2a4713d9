package publish

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// createUnnamed returns a file in the folder of name, and a function that gives it that name.
func createUnnamed(name string) (file *os.File, link func() error, err error) {
	dir, _ := filepath.Split(name)
	if file, err = os.OpenFile(dir+".", os.O_WRONLY|unix.O_TMPFILE, 0o666); err != nil {
		return nil, nil, err
	}
	// Without privileges, the only way to link it leads through /proc.
	self := "/proc/self/fd/" + strconv.Itoa(int(file.Fd()))
	if _, err := os.Stat(self); err != nil {
		_ = file.Close()
		return nil, nil, err
	}
	return file, func() error { return unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW) }, nil
}
