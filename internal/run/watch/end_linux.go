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
	known = cmp.Or(known, &procpoll.Sample{})
	living := func() (pids []int) {
		previous := known
		sample, ok := stall.Within(pollTime/4, func() *procpoll.Sample { return tree.List(previous) })
		// /proc may block, be missing, or need a descriptor that we lack.
		rooted := tree.Root > 0 && unix.Kill(tree.Root, 0) == nil
		if ok && (len(sample.Processes) > 0 || !rooted) {
			known = sample
		} else if len(known.Processes) == 0 && rooted {
			known = &procpoll.Sample{Processes: []procpoll.Process{{PID: tree.Root}}}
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
