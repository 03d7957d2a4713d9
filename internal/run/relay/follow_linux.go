package relay

import (
	"bytes"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/output"
)

const (
	// A file is polled, since closing an inotify descriptor alone takes longer than a short test.
	followEvery = 25 * time.Millisecond
	// fileTime bounds a wait for a file system that may have stopped answering.
	fileTime = time.Second
	// claimTime is how long new bytes wait for the command's counters to show that they are its own.
	claimTime = 250 * time.Millisecond
	// maxBacklog is as far as a follower falls behind before it skips ahead.
	maxBacklog = 64 << 20
	// seamSize is how many bytes are compared to see that a file still holds what was read.
	seamSize = 32
)

// A follower reads a regular file behind the command that writes it.
type follower struct {
	to       *sink
	file     *os.File // open for reading
	scan     *output.Stream
	activity func() uint64
	stop     chan struct{}

	mu       sync.Mutex
	offset   int64  // of the next byte to read
	seam     []byte // the bytes before offset
	modified time.Time
	own      []span // what the watchdog itself wrote past offset
	buffer   []byte
	// lastActivity is the command's at its last output.
	lastActivity uint64
	// unclaimed is the size that the file had at unclaimedAt, when the command had not stirred.
	unclaimed   int64
	unclaimedAt time.Time
}

type span struct{ start, end int64 }

// newFollower returns nil if the file cannot be read.
func newFollower(to *sink, scanner *output.Scanner, activity func() uint64) *follower {
	f := &follower{to: to, activity: activity, stop: make(chan struct{})}
	control(to.file, func(fd int) {
		if reader, err := unix.Open("/proc/self/fd/"+strconv.Itoa(fd), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			f.file = os.NewFile(uintptr(reader), to.file.Name())
		}
	})
	info, err := f.file.Stat()
	if err != nil {
		_ = f.file.Close()
		return nil
	}
	f.scan, f.modified = scanner.Stream(), info.ModTime()
	f.moveTo(info.Size())
	return f
}

func (f *follower) run() {
	ticks := time.NewTicker(followEvery)
	defer ticks.Stop()
	for {
		select {
		case <-f.stop:
			return
		case <-ticks.C:
			f.lookNow()
		}
	}
}

func (f *follower) close() {
	close(f.stop)
	_ = f.file.Close()
}

// lookNow scans what the command has added, and reports whether it has written.
func (f *follower) lookNow() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, err := f.file.Stat()
	if err != nil {
		return false
	}
	if info.Size() == f.offset && info.ModTime().Equal(f.modified) {
		return false
	}
	f.modified = info.ModTime()
	// Log rotation empties a file, and so does a script's `echo >/dev/stderr`.
	if !bytes.Equal(f.seam, f.read(f.offset-int64(len(f.seam)), f.offset)) {
		f.own, f.unclaimed = nil, 0
		f.moveTo(0)
	}
	if !f.commandStirred() {
		f.skipUnclaimed(info.Size())
		return false
	}
	size := f.size() // taken anew, as the counters may include a later write
	if !slices.Contains(f.own, span{f.offset, size}) {
		f.to.used.set(time.Now())
	}
	f.scanUpTo(size)
	return true
}

func (f *follower) commandStirred() bool {
	if f.activity == nil {
		return true
	}
	last := f.lastActivity
	f.lastActivity = f.activity()
	return f.lastActivity != last
}

// skipUnclaimed passes over what other programs have written to a shared log.
func (f *follower) skipUnclaimed(size int64) {
	if f.unclaimed > f.offset {
		if time.Since(f.unclaimedAt) < claimTime {
			return
		}
		f.moveTo(f.unclaimed)
	}
	f.unclaimed, f.unclaimedAt = size, time.Now()
}

func (f *follower) scanUpTo(size int64) {
	if size-f.offset > maxBacklog {
		f.moveTo(size - maxBacklog)
	}
	at := f.offset
	for _, own := range f.own {
		f.scanSpan(at, own.start)
		at = max(at, own.end)
	}
	f.scanSpan(at, size)
	f.moveTo(size)
}

func (f *follower) scanSpan(start, end int64) {
	for ; start < end; start += floodBuffer {
		// A writer that keeps its offset leaves a hole in a file that was emptied.
		p := bytes.TrimLeft(f.read(start, min(end, start+floodBuffer)), "\x00")
		f.to.lines.add(p)
		f.scan.Scan(p, time.Now())
	}
}

func (f *follower) moveTo(offset int64) {
	f.offset = offset
	f.seam = append(f.seam[:0], f.read(max(0, offset-seamSize), offset)...)
	f.own = slices.DeleteFunc(f.own, func(own span) bool { return own.end <= offset })
}

// read returns what the file has of those bytes. They are valid until the next call.
func (f *follower) read(start, end int64) []byte {
	f.buffer = slices.Grow(f.buffer[:0], int(end-start))[:end-start]
	n, _ := f.file.ReadAt(f.buffer, start)
	return f.buffer[:n]
}

func (f *follower) size() int64 {
	size, _ := f.file.Seek(0, io.SeekEnd)
	return size
}

func (f *follower) endsMidLine() bool {
	last := []byte{'\n'}
	_, _ = f.file.ReadAt(last, f.size()-1)
	return last[0] != '\n'
}

// writeOwn adds text to the file, and keeps it from being read as the command's.
func (f *follower) writeOwn(text []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	own := span{start: f.size()}
	_, _ = f.to.w.Write(text)
	own.end = f.size()
	if others := own.end - own.start - int64(len(text)); others > 0 && others < maxBacklog {
		if i := bytes.Index(f.read(own.start, own.end), text); i >= 0 {
			own.start += int64(i)
			own.end = own.start + int64(len(text))
		}
	}
	f.own = append(f.own, own)
}
