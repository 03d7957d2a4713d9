package signals

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unsafe"
)

// room is how many signals can wait.
const room = 256

var (
	once     sync.Once
	received = make(chan os.Signal, room)
	ready    = make(chan struct{})
)

func init() {
	// No subcommand begins with dashes, so this is a run.
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], "--") {
		Subscribe()
	}
}

// Subscribe returns at once. The first channel gets the signals from the time that the second is closed.
func Subscribe() (<-chan os.Signal, <-chan struct{}) {
	once.Do(func() { go notify() })
	return received, ready
}

func notify() {
	signal.Notify(received, slices.DeleteFunc([]os.Signal{
		syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGQUIT,
		syscall.SIGABRT, syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT, syscall.SIGCHLD,
	}, staysIgnored)...)
	close(ready)
}

// staysIgnored is true for a signal that the command is to inherit as ignored.
// The kernel is asked about SIGTSTP, which Go's runtime leaves alone and signal.Ignored does not know.
func staysIgnored(s os.Signal) bool {
	if s != syscall.SIGTSTP {
		return signal.Ignored(s)
	}
	const sigIgn, setSize = 1, 8
	var action struct {
		handler uintptr
		_       [4]uint64
	}
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(syscall.SIGTSTP), 0, uintptr(unsafe.Pointer(&action)), setSize, 0, 0)
	return action.handler == sigIgn
}
