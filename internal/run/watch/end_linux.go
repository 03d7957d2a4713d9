package watch

import (
	"cmp"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
)

// killTime is how long processes have to die of SIGKILL.
const killTime = 2 * time.Second

// End sends signal to every process of the tree, and SIGKILL to what is left
// after killAfter. known is the tree's last sample, and signalled is called
// after the first signal. It returns the processes that survive.
func End(tree procpoll.Tree, known *procpoll.Sample, signal unix.Signal, killAfter time.Duration, signalled func()) []int {
	e := ender{tree: tree, known: known}
	return e.end(signal, killAfter, signalled)
}

// An ender ends one tree. All but its first two fields may be zero.
type ender struct {
	tree  procpoll.Tree
	known *procpoll.Sample
	// rootGroup and rootExited stand in for /proc where that cannot be read. rootGroup is as kill takes it.
	rootGroup  int
	rootExited func() bool
	// hasSignal picks the processes that have had the first signal from elsewhere.
	hasSignal func(pid int) bool
	// hurried cuts short the wait before SIGKILL.
	hurried func() bool

	// blind says that /proc has shown nothing, so that only the root is known.
	blind bool
}

func (e *ender) end(signal unix.Signal, killAfter time.Duration, signalled func()) (survivors []int) {
	e.known = cmp.Or(e.known, &procpoll.Sample{})
	pids := e.living()
	if e.blind && e.rootGroup != 0 && len(pids) == 1 {
		pids[0] = e.rootGroup
	}
	for _, pid := range pids {
		if e.hasSignal == nil || !e.hasSignal(pid) {
			_ = unix.Kill(pid, signal)
		}
	}
	signalled()
	slices.Reverse(pids)
	send(pids, unix.SIGCONT) // a stopped process would not see it

	deadline := time.Now().Add(killAfter)
	survivors = e.await(func([]int) time.Time {
		if e.hurried != nil && e.hurried() && time.Until(deadline) > hurryTime {
			deadline = time.Now().Add(hurryTime)
		}
		return deadline
	})
	if e.rootGroup < 0 { // for those that /proc did not show
		_ = unix.Kill(e.rootGroup, unix.SIGKILL)
	}
	if len(survivors) == 0 {
		return nil
	}
	deadline = time.Now().Add(killTime)
	return e.await(func(pids []int) time.Time {
		send(pids, unix.SIGKILL)
		return deadline
	})
}

func send(pids []int, signal unix.Signal) {
	for _, pid := range pids {
		_ = unix.Kill(pid, signal)
	}
}

// await returns what lives at the deadline. meanwhile is given what lives now and then, and returns that deadline.
func (e *ender) await(meanwhile func(pids []int) (deadline time.Time)) []int {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		pids := e.living()
		if len(pids) == 0 { // a child may have been born behind the scan
			pids = e.living()
		}
		if len(pids) == 0 {
			return nil
		}
		left := time.Until(meanwhile(pids))
		if left <= 0 {
			return pids
		}
		time.Sleep(min(pause, left))
	}
}

func (e *ender) living() (pids []int) {
	tree, previous := e.tree, e.known
	sample, ok := stall.Within(pollTime/4, func() *procpoll.Sample { return tree.List(previous) })
	// /proc may block, be missing or foreign, or need a descriptor that we lack.
	rootExists := tree.Root > 0 && unix.Kill(tree.Root, 0) == nil
	switch missedRoot := ok && len(sample.Processes) == 0 && rootExists; {
	case ok && !missedRoot:
		e.known, e.blind = sample, false
	case len(e.known.Processes) == 0 && rootExists:
		e.known, e.blind = &procpoll.Sample{Processes: []procpoll.Process{{PID: tree.Root}}}, true
	}
	rootExited := e.rootExited != nil && e.rootExited()
	for _, p := range e.known.Processes {
		isDeadRoot := p.PID == tree.Root && rootExited
		if !p.Zombie && !isDeadRoot && p.PID != os.Getpid() {
			pids = append(pids, p.PID)
		}
	}
	return pids
}
