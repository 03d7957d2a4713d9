package watch

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/procpoll"
)

// killTime is how long processes have to die of SIGKILL.
const killTime = 2 * time.Second

// End sends signal to every process of the tree, and SIGKILL to what is left
// after killAfter. known is the tree's last sample, and signalled is called
// after the first signal. It returns the processes that survive.
func End(tree procpoll.Tree, known *procpoll.Sample, signal unix.Signal, killAfter time.Duration, signalled func()) []int {
	living := func() (pids []int) {
		previous := known
		if sample, ok := within(pollTime/4, func() *procpoll.Sample { return tree.List(previous) }); ok {
			known = sample
		} else if known == nil {
			return []int{tree.Root}
		}
		for _, p := range known.Processes {
			if !p.Zombie && p.PID != os.Getpid() {
				pids = append(pids, p.PID)
			}
		}
		return pids
	}
	send := func(pids []int, signal unix.Signal) {
		for _, pid := range pids {
			_ = unix.Kill(pid, signal)
		}
	}
	await := func(d time.Duration, meanwhile func([]int)) []int {
		deadline := time.Now().Add(d)
		for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
			pids := living()
			if len(pids) == 0 { // a child may have been born behind the scan
				pids = living()
			}
			if len(pids) == 0 || !time.Now().Before(deadline) {
				return pids
			}
			meanwhile(pids)
			time.Sleep(min(pause, time.Until(deadline)))
		}
	}

	pids := living()
	send(pids, signal)
	signalled()
	slices.Reverse(pids)
	send(pids, unix.SIGCONT) // a stopped process would not see it
	if len(await(killAfter, func([]int) {})) == 0 {
		return nil
	}
	return await(killTime, func(pids []int) { send(pids, unix.SIGKILL) })
}
