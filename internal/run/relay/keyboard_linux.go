package relay

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A keyboard makes input work for a program that takes the pseudo-terminal for the real one, as pagers do.
// Most programs read stdin, which is the real terminal, so keys stay there unless they are wanted.
type keyboard struct {
	real, master *os.File
	path         string // of the command's end

	mu    sync.Mutex
	modes unix.Termios // the pseudo-terminal's, when they were last copied
}

func (k *keyboard) run(done <-chan struct{}) {
	ticks := time.NewTicker(followEvery)
	defer ticks.Stop()
	for waited := time.Duration(0); ; {
		select {
		case <-done:
			return
		case <-ticks.C:
		}
		raw := k.copyModes()
		if waited += followEvery; unread(k.real) == 0 {
			waited = 0
		} else if InForeground() && k.wantsKeys(raw, waited) {
			k.forwardKeys()
		}
	}
}

// copyModes gives the real terminal the input modes that the command has set, and reports whether they ask for single keys.
func (k *keyboard) copyModes() (raw bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	wanted := modesOf(k.master)
	if wanted == nil {
		return false
	}
	// From the background, the change would stop us with SIGTTOU.
	if *wanted != k.modes && InForeground() {
		if modes := modesOf(k.real); modes != nil {
			modes.Iflag, modes.Lflag, modes.Cc = wanted.Iflag, wanted.Lflag, wanted.Cc
			control(k.real, func(fd int) { _ = unix.IoctlSetTermios(fd, unix.TCSETS, modes) })
		}
		k.modes = *wanted
	}
	return wanted.Lflag&unix.ICANON == 0
}

func modesOf(terminal *os.File) (modes *unix.Termios) {
	control(terminal, func(fd int) {
		if got, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil {
			modes = got
		}
	})
	return modes
}

// wantsKeys reports whether keys that nobody has taken from the real terminal are awaited on the other one.
func (k *keyboard) wantsKeys(raw bool, waited time.Duration) bool {
	const pollerTime = 300 * time.Millisecond
	fd, err := unix.Open(k.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if untaken, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ); untaken > 0 {
		return false
	}
	// An empty read fails just when another reader is blocked there. One that polls does not show.
	_, err = unix.Read(fd, nil)
	mayBePolling := raw && waited > pollerTime
	return err == unix.EAGAIN || mayBePolling
}

func (k *keyboard) forwardKeys() {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	keys := make([]byte, firstBuffer)
	if n, _ := unix.Read(fd, keys); n > 0 {
		_, _ = k.master.Write(keys[:n])
	}
}
