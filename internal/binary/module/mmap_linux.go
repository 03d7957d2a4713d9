package module

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func identify(info fs.FileInfo) identity {
	stat := info.Sys().(*syscall.Stat_t)
	return identity{dev: stat.Dev, inode: stat.Ino, size: info.Size(), modified: info.ModTime().UnixNano()}
}

// device spells the file's device as /proc/PID/maps does.
func (id identity) device() string {
	return fmt.Sprintf("%02x:%02x", unix.Major(id.dev), unix.Minor(id.dev))
}

func mapFile(path string, id identity) ([]byte, error) {
	if id.size == 0 {
		return nil, ErrNotELF
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || identify(info) != id {
		return nil, errors.New("the file changed while it was being opened")
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(id.size), unix.PROT_READ, unix.MAP_PRIVATE)
	return data, os.NewSyscallError("mmap", err)
}

func unmapFile(data []byte) { _ = unix.Munmap(data) }
