package report

// A Wait is what a sleeping thread waits for.
type Wait struct {
	Kind WaitKind `json:"kind"`
	// Object names it: a lock's symbol, a path, an address, a goroutine's wait reason.
	Object string `json:"object,omitempty"`
	// Holder is the thread that owns the lock, or whose end is awaited.
	Holder int `json:"holder,omitempty"`
	// Processes are those at the other end. Any thread of any of them may end the wait.
	Processes []int `json:"processes,omitempty"`
	// Outsiders describes those outside the tree that can end it too.
	Outsiders []string `json:"outsiders,omitempty"`
	// Lost explains why nobody can: the owner has exited, or stayed behind in a fork.
	Lost string `json:"lost,omitempty"`
	// Shared says that the object is in memory that other processes may share.
	Shared bool `json:"shared,omitempty"`
	// Timed waits end by themselves.
	Timed bool `json:"timed,omitempty"`
	// Length is that of a sleep, where it could be read.
	Length Seconds `json:"length,omitempty"`
	// Confirmed says that the thread did not run while the rest was read, and
	// that what was read passed every check.
	Confirmed bool `json:"confirmed,omitempty"`
}

// WaitKind is the class of a [Wait].
type WaitKind string

// The kinds of wait.
const (
	WaitLock      WaitKind = "lock"       // a mutex, an rwlock or a runtime's own lock
	WaitGIL       WaitKind = "gil"        // CPython's interpreter lock
	WaitJoin      WaitKind = "join"       // another thread's end
	WaitEvent     WaitKind = "event"      // a condition variable, semaphore, channel or other futex
	WaitBarrier   WaitKind = "barrier"    // every other member's arrival
	WaitChild     WaitKind = "child"      // a child process's end
	WaitPipeRead  WaitKind = "pipe-read"  // data or the end of a pipe
	WaitPipeWrite WaitKind = "pipe-write" // room in a pipe
	WaitFileLock  WaitKind = "file-lock"  // flock or fcntl
	WaitStdin     WaitKind = "stdin"      // an answer on standard input or the terminal
	WaitSocket    WaitKind = "socket"     // a peer
	WaitFile      WaitKind = "file"       // any other file or device
	WaitPoll      WaitKind = "poll"       // any of several descriptors
	WaitSleep     WaitKind = "sleep"      // time to pass
	WaitSignal    WaitKind = "signal"     // pause and its kin
	WaitGPU       WaitKind = "gpu"        // a KFD or DRM wait
)
