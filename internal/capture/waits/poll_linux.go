package waits

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

const maxPolled = 256

// poll returns the wait of poll, select and epoll_wait in all their forms.
func (c call) poll() *report.Wait {
	var fds []fdWait
	var timed bool
	switch arg := c.Args; c.Name {
	case "poll":
		fds, timed = c.pollSet(), int32(arg[2]) >= 0
	case "ppoll":
		fds, timed = c.pollSet(), arg[2] != 0
	case "select", "pselect6":
		fds, timed = append(c.selectSet(arg[1], reading), c.selectSet(arg[2], writing)...), arg[4] != 0
	case "epoll_pwait2":
		fds, timed = c.epollSet(), arg[3] != 0
	default:
		fds, timed = c.epollSet(), int32(arg[3]) >= 0
	}
	if len(fds) == 0 && !strings.HasPrefix(c.Name, "epoll") {
		if timed {
			return &report.Wait{Kind: report.WaitSleep, Timed: true}
		}
		return &report.Wait{Kind: report.WaitSignal}
	}
	if len(fds) == 1 {
		if wait := c.descriptor(fds[0]); wait.Kind == report.WaitStdin || !slices.Equal(wait.Processes, []int{c.PID}) {
			// A poll often wakes for a signal, so it proves no deadlock.
			wait.Timed, wait.Confirmed = timed, false
			return wait
		}
	}
	wait := &report.Wait{Kind: report.WaitPoll, Timed: timed}
	var names []string
	for _, fd := range fds {
		one := c.descriptor(fd)
		others := slices.DeleteFunc(slices.Clone(one.Processes), func(pid int) bool { return pid == c.PID })
		wait.Processes = append(wait.Processes, others...)
		// Pipes to itself and eventfds are how an event loop is woken; they explain nothing.
		leadsOutside := len(others) > 0 || len(one.Processes) == 0
		if one.Kind != report.WaitPoll && one.Object != "" && leadsOutside {
			names = append(names, one.Object)
		}
	}
	slices.Sort(wait.Processes)
	wait.Processes = slices.Compact(wait.Processes)
	wait.Processes = wait.Processes[:min(len(wait.Processes), maxHolders)]
	if len(names) > 2 {
		names = append(names[:2], fmt.Sprintf("%d more", len(names)-2))
	}
	wait.Object = strings.Join(names, " or ")
	return wait
}

func polled(fd int, events uint64) fdWait {
	if events&unix.POLLOUT != 0 && events&unix.POLLIN == 0 {
		return fdWait{fd, writing}
	}
	return fdWait{fd, reading}
}

func (c call) pollSet() (fds []fdWait) {
	const size = 8 // of a struct pollfd
	raw, _ := c.Memory.Bytes(c.Args[0], size*int(min(c.Args[1], maxPolled)))
	for ; len(raw) >= size; raw = raw[size:] {
		if fd := int32(binary.LittleEndian.Uint32(raw)); fd >= 0 {
			fds = append(fds, polled(int(fd), uint64(binary.LittleEndian.Uint16(raw[4:]))))
		}
	}
	return fds
}

func (c call) selectSet(set uint64, way direction) (fds []fdWait) {
	count := int(min(uint32(c.Args[0]), 1024))
	bits, _ := c.Memory.Bytes(set, (count+7)/8)
	for fd := 0; fd < min(count, 8*len(bits)) && len(fds) < maxPolled; fd++ {
		if bits[fd/8]>>(fd%8)&1 != 0 {
			fds = append(fds, fdWait{fd, way})
		}
	}
	return fds
}

func (c call) epollSet() (fds []fdWait) {
	for line := range bytes.Lines(fdinfo(c.fdPath(int(int32(c.Args[0]))))) {
		// tfd:        5 events:       19 data: ...
		if f := strings.Fields(string(line)); len(f) >= 4 && f[0] == "tfd:" && len(fds) < maxPolled {
			fd, _ := strconv.Atoi(f[1])
			events, _ := strconv.ParseUint(f[3], 16, 32)
			fds = append(fds, polled(fd, events))
		}
	}
	return fds
}
