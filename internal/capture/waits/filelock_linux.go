package waits

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

// A fileLock is a lock that is held or asked for.
type fileLock struct {
	kind        string // FLOCK, POSIX or OFDLCK
	exclusive   bool
	first, last int64
}

func (l fileLock) conflicts(other fileLock) bool {
	sameFamily := (l.kind == "FLOCK") == (other.kind == "FLOCK")
	excludes := l.exclusive || other.exclusive
	overlaps := l.first <= other.last && other.first <= l.last
	return sameFamily && excludes && overlaps
}

// fileLock finds the holders through fdinfo. /proc/locks names only the process
// that took a lock, which may since have left it to a child.
func (c call) fileLock() *report.Wait {
	wanted, exact := c.wantedLock()
	if wanted.kind == "" {
		return nil
	}
	fd := int(int32(c.Args[0]))
	wait := &report.Wait{Kind: report.WaitFileLock, Object: c.link(fd)}
	blocks := func(d descriptor) bool {
		for _, held := range parseLocks(fdinfo(d.path)) {
			sameDescriptor := d.path == c.fdPath(fd) && held.kind == wanted.kind
			sameProcess := d.pid == c.PID && held.kind == "POSIX" && wanted.kind == "POSIX"
			own := sameDescriptor || sameProcess
			if !own && held.conflicts(wanted) {
				return true
			}
		}
		return false
	}
	wait.Processes = c.inside().holders(wait.Object, blocks)
	for _, pid := range c.outside().holders(wait.Object, blocks) {
		wait.Outsiders = append(wait.Outsiders, describe(pid))
	}
	wait.Confirmed = exact && len(wait.Processes) <= maxHolders && !c.inside().cut
	wait.Processes = wait.Processes[:min(len(wait.Processes), maxHolders)]
	return wait
}

// wantedLock returns the lock that the call asks for; the whole file unless exact.
func (c call) wantedLock() (l fileLock, exact bool) {
	l = fileLock{exclusive: true, last: math.MaxInt64}
	switch {
	case c.Name == "flock":
		l.kind, l.exclusive = "FLOCK", c.Args[1]&unix.LOCK_EX != 0
		return l, true
	case c.Args[1] == unix.F_SETLKW:
		l.kind = "POSIX"
	case c.Args[1] == unix.F_OFD_SETLKW:
		l.kind = "OFDLCK"
	}
	raw, err := c.Memory.Bytes(c.Args[2], 24) // struct flock: type, whence, start, length
	if err != nil {
		return l, false
	}
	l.exclusive = binary.LittleEndian.Uint16(raw) == unix.F_WRLCK
	start, length := int64(binary.LittleEndian.Uint64(raw[8:])), int64(binary.LittleEndian.Uint64(raw[16:]))
	if binary.LittleEndian.Uint16(raw[2:]) != io.SeekStart || length < 0 {
		return l, false
	}
	if l.first = start; length > 0 {
		l.last = start + length - 1
	}
	return l, true
}

// parseLocks reads lines such as "lock: 1: POSIX ADVISORY WRITE 412 fe:00:131 0 EOF".
func parseLocks(fdinfo []byte) (locks []fileLock) {
	for line := range bytes.Lines(fdinfo) {
		f := strings.Fields(string(line))
		if len(f) != 9 || f[0] != "lock:" {
			continue
		}
		l := fileLock{kind: f[2], exclusive: f[4] == "WRITE", last: math.MaxInt64}
		l.first, _ = strconv.ParseInt(f[7], 10, 64)
		if last, err := strconv.ParseInt(f[8], 10, 64); err == nil {
			l.last = last
		}
		locks = append(locks, l)
	}
	return locks
}
