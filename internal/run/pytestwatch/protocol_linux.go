package pytestwatch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// protocol changes whenever a plugin and a binary of different versions would misunderstand each other.
const protocol = 1

// maxLine bounds a message. Only a test's id, which may spell out its parameters, is long.
const maxLine = 1 << 20

// settings is the plugin's first message.
type settings struct {
	Protocol int
	PID      int
	// Interrupt is the signal on which the plugin collects a report, or 0 if it has no handler.
	Interrupt int
	// Kill is the signal that ends pytest.
	Kill int
	// Grace is how long the interpreter has to collect a report.
	Grace time.Duration
	// Reports is a folder for report files.
	Reports string
	// LastWords is the file in which xdist's controller looks for the report of a lost worker.
	LastWords string `json:"last_words"`
}

// welcome answers the settings.
type welcome struct {
	PID int `json:"pid"`
	// Yama says that pytest must name the watcher as its tracer.
	Yama bool `json:"yama"`
	// Environ holds the variables that pytest's children must inherit.
	Environ map[string]string `json:"environ"`
}

// An order is any later message: "arm", "disarm", or "collect", which disarms too.
type order struct {
	Do   string
	Test string
	// Deadline is on CLOCK_MONOTONIC.
	Deadline, Limit time.Duration
	// Since is when the test's own children begin.
	Since moment
	// Interruptions counts those after which this phase has gone on.
	Interruptions int
}

// A moment parts the processes that were started before it from the rest.
type moment struct {
	// Boot is on CLOCK_BOOTTIME, and PID is the last id that the kernel had handed out.
	Boot time.Duration
	PID  int
}

// precedes reports whether the process came later. /proc gives its start only to the tick.
func (m moment) precedes(pid int, started time.Duration) bool {
	const tick = 10 * time.Millisecond
	boot := m.Boot.Truncate(tick)
	return started > boot || started == boot && pid > m.PID
}

// A finding answers "collect". It is empty if the limit did not fire.
type finding struct {
	Text string `json:"text"`
	// Python says that the text has pytest's Python frames.
	Python bool `json:"python"`
}

// nap lets messages gather. Waking the watcher for each would cost a quick test more than all else.
const nap = 5 * time.Millisecond

// never is the deadline of a watcher that is not armed.
const never = time.Duration(1<<63 - 1)

func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t)
	return time.Duration(t.Nano())
}

// A link is the watcher's end of the socket.
type link struct {
	socket *os.File
	buffer [32 << 10]byte
	unread []byte
	// pytest and started identify the process at the other end, once it is known.
	pytest  int
	started time.Duration
}

func (l *link) send(message any) error { return json.NewEncoder(l.socket).Encode(message) }

// receive returns os.ErrDeadlineExceeded only if nothing was sent before the
// deadline, and io.EOF when pytest has gone.
func (l *link) receive(message any, deadline time.Duration) error {
	for napped := false; ; {
		if line, rest, whole := bytes.Cut(l.unread, []byte("\n")); whole {
			l.unread = rest
			return json.Unmarshal(line, message)
		}
		if len(l.unread) > maxLine {
			return fmt.Errorf("a message from pytest is longer than %d bytes", maxLine)
		}
		if !napped {
			napped = true
			time.Sleep(min(nap, deadline-now()))
		}
		left := min(max(deadline-now(), 0), time.Second)
		timeout := unix.NsecToTimespec(int64(left))
		ready, err := unix.Ppoll([]unix.PollFd{{Fd: int32(l.socket.Fd()), Events: unix.POLLIN}}, &timeout, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return os.NewSyscallError("ppoll", err)
		case ready > 0:
			n, _ := l.socket.Read(l.buffer[:])
			if n == 0 {
				return io.EOF
			}
			l.unread = append(l.unread, l.buffer[:n]...)
		case !l.pytestLives(): // a fork of it may keep the socket open
			return io.EOF
		case left == 0:
			return os.ErrDeadlineExceeded
		}
	}
}

func (l *link) pytestLives() bool {
	stat, ok := procfile.ReadStat(l.pytest)
	return l.pytest == 0 || ok && stat.Started == l.started && (stat.State != 'Z' || stat.Threads > 1)
}
