package shim

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

//go:generate ../../../cshim/preload/build.sh

const filePrefix = "hangwatch-shim-"

// IsObject reports whether path is that of the shim, of this version or another.
func IsObject(path string) bool { return strings.HasPrefix(filepath.Base(path), filePrefix) }

// Install returns the path of the shim's object, which it writes if need be.
// The file is never removed, since a daemon may load it long after the run.
func Install() (string, error) {
	if len(object) == 0 {
		return "", errors.New("there is no shim for this processor")
	}
	name := filePrefix + strconv.FormatUint(uint64(crc32.ChecksumIEEE(object)), 16) + ".so"

	// TMPDIR comes late: tests often point it at a folder that is private or soon gone.
	var failures []string
	for _, parent := range []string{"/tmp", "/var/tmp", "/dev/shm", os.Getenv("TMPDIR"), os.Getenv("HOME")} {
		if !filepath.IsAbs(parent) || strings.ContainsAny(parent, " :$") { // LD_PRELOAD has no quoting
			continue
		}
		path := filepath.Join(parent, ".hangwatch-"+strconv.Itoa(os.Geteuid()), name)
		err := installAt(path)
		if err == nil {
			return path, nil
		}
		failures = append(failures, err.Error())
	}
	return "", errors.New(strings.Join(failures, "; "))
}

func installAt(path string) error {
	dir := filepath.Dir(path)
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil {
		if err := os.Mkdir(dir, 0o755); err != nil && !os.IsExist(err) {
			return err
		}
		if err := unix.Lstat(dir, &stat); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return fmt.Errorf("%s is not a folder that only this user can write", dir)
	}
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) == nil && fs.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("%s is mounted noexec", dir)
	}
	// Whatever the umask, a child that changes its user must still be able to load it.
	if stat.Mode&0o055 != 0o055 {
		if err := os.Chmod(dir, 0o755); err != nil {
			return err
		}
	}
	if unix.Lstat(path, &stat) == nil && stat.Size == int64(len(object)) {
		return nil
	}
	file, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(object)
	if err = errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
