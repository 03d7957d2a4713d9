package diagnose

import (
	"slices"

	"github.com/hangwatch/hangwatch/report"
)

// A posture says how unlike a healthy program's background threads a thread is. It is never a reason to
// blame one. It only says how much evidence a link to that thread needs: the less, the higher its posture.
type posture int

const (
	resting   posture = iota // it waits for work, a connection or a signal
	listening                // it reads a channel that only its own process can write, or is a library's service thread
	ticking                  // it wakes on a timer
	paused                   // it is in a long sleep, or waits for a peer: a listener, or a task that is stuck
	engaged                  // it is in the middle of something: it waits for a lock, a result or room, or polls in a tight loop
	computing                // it keeps a processor busy
	stuck                    // it is deadlocked, stopped, or stuck in the kernel or on a GPU
)

const (
	// busyLoad is the share of a processor from which a thread counts as computing.
	busyLoad = 0.5
	// tightLoop is the rate of wakeups, in a second, above which a loop is no heartbeat.
	tightLoop = 200
	// longSleep is longer than a heartbeat's period.
	longSleep report.Seconds = 30
)

func stateOf(t *thread, isIdle, waitsGPU bool) threadState {
	a := t.Activity
	running := t.State == "R"
	// A library's wait may wake by itself, only to look at its resource again.
	wakesByItself := t.stack.library != nil && !t.wait.Timed
	wakes := a.Wakeups > 2 && !wakesByItself
	loaded, neverSlept := a.Load >= busyLoad, running && a.Wakeups == 0
	sleepsBriefly := t.wait.Timed && a.Wakeups > 0 && t.wait.Length <= a.Window
	unmoved := a.Still > 0 || a.Wakeups == 0
	switch {
	case t.State == "T" || t.State == "t":
		return stopped
	case t.State == "D" && unmoved:
		return wedged
	case isIdle && t.wait.Holder == 0:
		return idle
	case waitsGPU:
		return waitsForGPU
	case t.wait.Kind == report.WaitGIL && t.sharesGIL():
		return busy
	case t.wait.Kind == report.WaitGIL:
		return asleep // it wakes every few milliseconds, but only to ask again
	case running && t.stack.backsOff:
		return asleep
	case running && t.leavesSleep(), wakes && t.staysInPoll(), wakes && t.awaitsTask():
		return polling
	case loaded && running, loaded && wakes, neverSlept:
		return busy
	case running, a.Still == 0 && wakes, sleepsBriefly:
		return polling
	}
	return asleep
}

// leavesSleep reports whether a thread that is ready to run has only just woken, and has hardly ever run.
func (t *thread) leavesSleep() bool {
	const share = 0.05
	return t.CPU < share*t.Activity.Window && calls(t.Frames[:min(len(t.Frames), 2)], "nanosleep")
}

// staysInPoll reports whether every look found an event loop waiting. Its load is then only time in the queue of a crowded machine.
func (t *thread) staysInPoll() bool {
	return len(t.Samples) == 1 && containsAny(t.Samples[0].Function, "epoll_wait", "epoll_pwait")
}

// sharesGIL reports whether a thread that waits for the GIL has been computing by turns with others.
func (t *thread) sharesGIL() bool {
	const share = 0.15
	return t.Activity.Load >= share && t.CPU >= share*t.Activity.Window
}

func postureOf(t *thread) posture {
	w, a := t.wait, t.Activity
	switch t.state {
	case idle:
		return resting
	case stopped, waitsForGPU:
		return stuck
	case wedged:
		if a.Still > 0 {
			return stuck
		}
		return ticking
	case busy:
		if a.Window > 0 {
			return computing
		}
		return ticking // any thread may be running at a single look
	}
	switch known := t.traits(); {
	case w.ForWork, w.Listening, t.isIdleWorkerProcess():
		return resting
	case w.Lost != "" && known.exclusive:
		return stuck
	case w.Kind == report.WaitGIL:
		return ticking
	case t.state == polling && loopsTightly(a), w.Sending, w.Unread > 0:
		return engaged
	case known.posture == engaged:
		return engaged
	case w.Kind == report.WaitSleep && w.Length >= longSleep && !w.Periodic:
		return paused
	case t.state == polling, w.Timed:
		return ticking
	case w.OnStack && known.inMemory:
		return engaged
	case w.Kind == report.WaitChild:
		return paused
	case t.talksToItself(), known.posture == paused && !t.stack.ownCode && t.TID != t.process.PID:
		return listening
	}
	return t.traits().posture
}

// loopsTightly counts the periods between the wakeups, which are one fewer.
func loopsTightly(a report.Activity) bool { return float64(a.Wakeups)-1 > tightLoop*float64(a.Window) }

// onTimer reports whether t is, for all that can be seen, a heartbeat or a logger.
func (t *thread) onTimer() bool { return t.posture == ticking }

// talksToItself reports whether the other end of t's descriptor is open in its own process alone.
func (t *thread) talksToItself() bool {
	return len(t.wait.Outsiders) == 0 && slices.Equal(t.wait.Processes, []int{t.process.PID})
}

// isIdleWorkerProcess reports whether t is a forked worker that runs none of the user's code, whose frames it has only inherited.
func (t *thread) isIdleWorkerProcess() bool {
	waitsForTask := t.wait.Kind == report.WaitPipeRead || t.wait.Kind == report.WaitSemaphore || t.wait.Kind == report.WaitEvent || t.wait.Shared
	return waitsForTask && t.wait.Lost == "" && !t.stack.ownCode && slices.ContainsFunc(t.Frames, startsWorkerProcess)
}
