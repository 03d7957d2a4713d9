package threads

import (
	"math"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/cgroup"
)

const (
	// Ample room takes a while to use up, so the spares can wait and a short command pays nothing for them.
	ample = 4096
	// threadTime is less than any machine needs to start a thread.
	threadTime, longestDelay = 2 * time.Microsecond, 100 * time.Millisecond
	// With scarce room the command needs most of it, and this process makes do with one processor.
	scarce = 512

	spares, fewSpares = 24, 12
	// mostProcessors keeps what the scheduler and the collector can ask for within the spares.
	mostProcessors = 8
)

var reserved sync.Once

// Reserve starts spare threads, once. Call it before the command starts.
// ownsProcess allows it to lower GOMAXPROCS, without which the spares may not be enough.
func Reserve(ownsProcess bool) {
	reserved.Do(func() {
		left := room()
		if left < ample {
			reserve(left, ownsProcess)
			return
		}
		time.AfterFunc(min(time.Duration(left)*threadTime, longestDelay), func() { reserve(room(), ownsProcess) })
	})
}

func reserve(room int, ownsProcess bool) {
	count, processors := spares, mostProcessors
	if room < scarce {
		count, processors = min(fewSpares, room/2), 1
	}
	if ownsProcess {
		limitProcessors(processors)
	}
	// A locked goroutine has a thread to itself, so all of them at once need that many.
	var locked, freed sync.WaitGroup
	release := make(chan struct{})
	for range count {
		locked.Add(1)
		freed.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			<-release
		})
	}
	locked.Wait()
	close(release)
	freed.Wait()
}

// Economize lowers GOMAXPROCS if little room is left. Call it before work that runs in parallel.
func Economize() {
	if room() < scarce {
		limitProcessors(1)
	}
}

func limitProcessors(most int) {
	if runtime.GOMAXPROCS(0) > most {
		runtime.GOMAXPROCS(most)
	}
}

// room returns how many more threads may be started. It is exact only below ample.
func room() int { return min(cgroup.FreeTasks("/sys"), roomOfUser()) }

func roomOfUser() int {
	var limit unix.Rlimit
	var machine unix.Sysinfo_t
	if unix.Getrlimit(unix.RLIMIT_NPROC, &limit) != nil || unix.Sysinfo(&machine) != nil {
		return math.MaxInt32
	}
	allowed := int(min(limit.Cur, math.MaxInt32))
	if least := allowed - int(machine.Procs); least >= ample {
		return least
	}
	all, _ := procfs.AllProcs()
	for _, p := range all {
		if status, err := p.NewStatus(); err == nil && status.UIDs[0] == uint64(os.Getuid()) {
			stat, _ := p.Stat()
			allowed -= stat.NumThreads
		}
	}
	return allowed
}
