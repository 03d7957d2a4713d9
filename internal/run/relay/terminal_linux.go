package relay

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// IsTerminal reports whether file is a terminal.
func IsTerminal(file *os.File) (is bool) {
	control(file, func(fd int) {
		_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		is = err == nil
	})
	return is
}

// Foreground returns the process group that has the controlling terminal. ok is false if there is no such terminal.
func Foreground() (group int, ok bool) {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, false
	}
	defer unix.Close(fd)
	id, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(id), err == nil
}

// InForeground reports whether this process belongs to the foreground job of a terminal.
func InForeground() bool {
	group, ok := Foreground()
	return ok && group == unix.Getpgrp()
}

// openPseudoTerminal returns a terminal like real, whose bytes come out of from as they went in.
// All are nil if there is none to be had.
func openPseudoTerminal(real *os.File) (from, commandEnd *os.File, keys *keyboard) {
	from, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, nil
	}
	var settings *unix.Termios
	control(real, func(fd int) { settings, err = unix.IoctlGetTermios(fd, unix.TCGETS) })
	control(from, func(fd int) {
		if err != nil {
			return
		}
		settings.Oflag &^= unix.OPOST // the real terminal will do that
		_ = unix.IoctlSetTermios(fd, unix.TCSETS, settings)
		_ = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
		var number, end int
		if number, err = unix.IoctlGetInt(fd, unix.TIOCGPTN); err == nil {
			name := "/dev/pts/" + strconv.Itoa(number)
			end, err = unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
			commandEnd = os.NewFile(uintptr(end), name)
		}
	})
	if err != nil {
		_ = from.Close()
		return nil, nil, nil
	}
	copySize(real, from)
	return from, commandEnd, &keyboard{real: real, master: from, path: commandEnd.Name(), modes: *settings}
}

func copySize(from, to *os.File) {
	control(from, func(fd int) {
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
			control(to, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, size) })
		}
	})
}
