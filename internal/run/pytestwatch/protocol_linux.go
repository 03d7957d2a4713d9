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

	"github.com/hangwatch/hangwatch/internal/system/clock"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// protocol changes whenever a plugin and a binary of different versions would misunderstand each other.
const protocol = 3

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
	// GPUDump asks for CUDA's core dump to be armed.
	GPUDump bool `json:"gpu_dump"`
	// Locals and Mine are the command's flags of those names.
	Locals bool
	Mine   []string
	// Captured says that pytest points its standard output and error at files while a test runs.
	Captured bool
	// Log is pytest's descriptor of a file with the running phase's log records, or 0.
	Log int
	// Session is when pytest started. Older children, such as a shell's tee, are not its own.
	Session moment
}

// A fallback says what becomes of a pytest that does not collect its report.
type fallback struct {
	// LastWords is the file in which its controller, parent or successor looks for [lastWords].
	LastWords string `json:"last_words"`
	// Restart is the signal on which it starts itself again, or 0. Without last words it exits on that.
	Restart int
}

// lastWords is all that is needed to fail the test of a pytest that was ended.
type lastWords struct {
	Test  string `json:"test"`
	Phase string `json:"phase"`
	Text  string `json:"text"`
	// Seconds is how long the phase had run, and the rest is what pytest had captured in it.
	Seconds float64 `json:"seconds"`
	Stdout  string  `json:"stdout"`
	Stderr  string  `json:"stderr"`
	Log     string  `json:"log"`
}

// welcome answers the settings.
type welcome struct {
	PID int `json:"pid"`
	// Yama says that pytest must name the watcher as its tracer.
	Yama bool `json:"yama"`
	// Environ holds the variables that pytest's children must inherit.
	Environ map[string]string `json:"environ"`
	// Notices are lines for the user.
	Notices []string `json:"notices"`
}

// An order is any later message: "arm", "disarm", "collect" and "faults", which disarm too, or "fallback", which does not.
type order struct {
	Do   string
	Test string
	// Phase is "setup", "call" or "teardown" of a test, "collect" of a file, or "start" or "exit" of the session.
	Phase string
	// Prefix is what the failure's text starts with. Suites match pytest-timeout's words there.
	Prefix string
	// Began, when the phase did, and Deadline are on CLOCK_MONOTONIC.
	Began, Deadline, Limit time.Duration
	// Since is when the test's own children begin.
	Since moment
	// Interruptions counts those after which this phase has gone on.
	Interruptions int

	fallback
}

// canFail reports whether pytest has a place for a failure of the phase.
func (o order) canFail() bool { return o.Phase != "start" && o.Phase != "exit" }

func (o order) flag() string {
	if o.Phase == "collect" || !o.canFail() {
		return "--hangwatch-session-timeout"
	}
	return "--hangwatch-timeout"
}

// subject is what the report names in place of a test.
func (o order) subject() string {
	if o.canFail() {
		return o.Test
	}
	return "pytest's " + o.Phase
}

// A moment parts the processes that were started before it from the rest.
type moment struct {
	// Boot is on CLOCK_BOOTTIME, and PID is the last id that the kernel had handed out.
	Boot time.Duration
	PID  int
}

// precedes reports whether the process came later. /proc gives its start only to the tick.
func (m moment) precedes(pid int, started time.Duration) bool {
	boot := m.Boot.Truncate(procfile.Tick)
	if started == boot {
		return pid > m.PID
	}
	return started > boot
}

// A finding answers "collect" and "faults". It is empty if all was well.
type finding struct {
	Text string `json:"text"`
	// Python says that the text has pytest's Python frames.
	Python bool `json:"python"`
}

// nap lets messages gather. Waking the watcher for each would cost a quick test more than all else.
const nap = 5 * time.Millisecond

// never is the deadline of a watcher that is not armed.
const never = time.Duration(1<<63 - 1)

// now reads the clock that the plugin's deadlines are on.
func now() time.Duration { return clock.Monotonic() }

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
	if l.pytest == 0 {
		return true
	}
	stat, ok := procfile.ReadStat(l.pytest)
	ended := stat.State == 'Z' && stat.Threads <= 1
	return ok && stat.Started == l.started && !ended
}
