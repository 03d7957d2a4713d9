package cudadump

import (
	"bytes"
	"encoding/binary"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// watchBirths returns nil if the user has no inotify instance left.
func watchBirths(folder string) *os.File {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	births := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, folder, unix.IN_CREATE); err != nil {
		_ = births.Close()
		return nil
	}
	return births
}

// NewClients returns the ids of the processes that have started CUDA since the last call, however
// briefly they lived: the driver has made a pipe for each.
func (t *Trap) NewClients() (pids []int) {
	if t.births == nil {
		return nil
	}
	raw, err := t.births.SyscallConn()
	if err != nil {
		return nil
	}
	const nameLength, queued = 12, 16384 // the kernel's default for the events that it keeps
	buffer := make([]byte, queued*(unix.SizeofInotifyEvent+16))
	n := 0
	_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
	for events := buffer[:max(n, 0)]; len(events) > 0; {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[nameLength:])
		name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
		if pid, err := strconv.Atoi(strings.TrimPrefix(name, "pipe.")); err == nil {
			pids = append(pids, pid)
		}
		events = events[end:]
	}
	return pids
}
