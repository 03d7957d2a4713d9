package diagnose

import (
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// How well a thread's state explains a hang, when nothing but that points at it.
const (
	idleScore     = 0
	poolScore     = 5  // one of several that sleep at the same place
	followerScore = 10 // it waits for some other thread
	parkedScore   = 15 // in pause, accept or an event loop
	eventScore    = 20 // a library's thread, on a condition
	pollingScore  = 25 // the user's thread, in a loop that may be only a ticker
	ownScore      = 30 // the user's thread, on a condition or asleep
	lockScore     = 45
	peerScore     = 50 // on a socket, pipe or file
	stuckScore    = 60 // on something that is plainly not coming
	busyScore     = 70
	gpuScore      = 80
	wedgedScore   = 85
	stoppedScore  = 90

	// childBonus goes to a thread that is known to wait for a child process.
	childBonus = 25
	// poolSize is the number of equal stacks that make an idle pool.
	poolSize = 3
	// tried bounds the candidates whose trails are followed for one guess.
	tried = 16
)

func (t *thread) score() int {
	switch t.state {
	case idle:
		return idleScore
	case stopped:
		return stoppedScore
	case wedged:
		return wedgedScore
	case waitsForGPU:
		return gpuScore
	case busy:
		return busyScore
	}
	switch kind := t.wait.Kind; {
	case t.wait.Lost != "", kind == report.WaitStdin, kind == report.WaitFileLock, kind == report.WaitPipeWrite:
		return stuckScore
	case kind == report.WaitLock:
		return lockScore
	case t.follows() && kind == report.WaitEvent && t.alike > 1 && t.hasUser():
		return ownScore // a pool whose workers all wait for tasks that are still in its queue
	case t.follows():
		return followerScore
	case (kind == report.WaitSocket || kind == report.WaitPipeRead || kind == report.WaitFile) && !t.listens() && t.state != polling:
		if !t.hasUser() && t != t.process.lead {
			return parkedScore // a library's service thread
		}
		return peerScore
	case t.alike >= poolSize && t.wait.Object != "chan send":
		return poolScore
	case t.state != polling && (t.wait.Shared || kind == report.WaitSignal || kind == report.WaitPoll || t.listens()):
		return parkedScore
	case t.state == polling && t.hasUser():
		return pollingScore
	case t.hasUser(), t == t.process.lead:
		return ownScore
	case t.state == polling:
		return parkedScore
	}
	return eventScore
}

func (t *thread) listens() bool { return strings.HasSuffix(t.wait.Object, "(listening)") }

// follows reports whether the thread waits for other threads' work, without saying for whose.
func (t *thread) follows() bool {
	switch t.wait.Kind {
	case report.WaitJoin, report.WaitBarrier, report.WaitChild:
		return true
	case report.WaitEvent, report.WaitLock:
		return slices.ContainsFunc(t.library(), func(f report.Frame) bool {
			name := f.Function[strings.LastIndex(f.Function, ".")+1:]
			return f.Language == "python" && (name == "join" || name == "result" || name == "_shutdown" || name == "as_completed" || strings.HasSuffix(f.File, "multiprocessing/pool.py") && name == "wait") ||
				strings.Contains(f.Function, "__future_base") || strings.Contains(f.Function, "__atomic_futex_unsigned") ||
				strings.HasPrefix(f.Function, "GOMP_parallel") || strings.HasPrefix(f.Function, "testing.(*T).Run")
		})
	}
	return false
}

// reenters reports whether the thread waits for a lock inside a signal handler, where it has probably interrupted the lock's holder.
func (t *thread) reenters() bool {
	return slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Signal })
}

// supervises reports whether the thread is, by the code that it is in, waiting for a subprocess.
func (t *thread) supervises() bool {
	return t.wait.Kind == report.WaitChild || !t.hasUser() || slices.ContainsFunc(t.library(), func(f report.Frame) bool {
		return path.Base(f.File) == "subprocess.py" || strings.Contains(f.File, "/multiprocessing/") || strings.HasPrefix(f.Function, "os/exec.")
	})
}
