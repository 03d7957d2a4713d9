package report

// A Wait is what a sleeping thread waits for: a resource, and who can release it.
// Every runtime reports its waits in this one form.
type Wait struct {
	Kind WaitKind `json:"kind"`
	// Object names the resource for people: a lock's symbol or variable, a path, an address.
	Object string `json:"object,omitempty"`
	// Symbol is the name of the global variable that is, or holds, the resource.
	Symbol string `json:"symbol,omitempty"`
	// Address tells the resource from the others of its process; 0 means that it is not known.
	Address Address `json:"address,omitempty"`
	// Holder is the kernel thread that the resource records as its owner, or whose end is awaited.
	Holder int `json:"holder,omitempty"`
	// Releasers are the other threads, goroutines or tasks of its process that can end
	// the wait; the waiter itself may be one. Waits for one resource may share the slice.
	Releasers []Releaser `json:"releasers,omitempty"`
	// ForWork says that the waiter is a worker at its pool's idle place, with no task.
	ForWork bool `json:"for_work,omitempty"`
	// OnStack says that the resource lies on the waiter's own stack, so that it was made for this one call.
	OnStack bool `json:"on_stack,omitempty"`
	// Detail adds, for people, what the resource records, as in "3 of 4 have arrived".
	Detail string `json:"detail,omitempty"`
	// Listening says that a socket waits for a new connection, and Sending that it waits for room to write.
	Listening bool `json:"listening,omitempty"`
	Sending   bool `json:"sending,omitempty"`
	// Local and Remote are the addresses of a connected IP socket.
	Local  string `json:"local,omitempty"`
	Remote string `json:"remote,omitempty"`
	// Device is the path of the file to which an ioctl goes.
	Device string `json:"device,omitempty"`
	// Unread counts the bytes that have reached a socket's other end, and that nobody has read there.
	Unread int `json:"unread,omitempty"`
	// Unaccepted says that a socket's connection still lies in its listener's queue.
	Unaccepted bool `json:"unaccepted,omitempty"`
	// Processes are those at the other end. Any thread of any of them may end the wait.
	Processes []int `json:"processes,omitempty"`
	// Outsiders describes those outside the tree that can end it too.
	Outsiders []string `json:"outsiders,omitempty"`
	// Lost explains why nobody can: the owner has exited or stayed behind in a fork, the channel is nil.
	Lost string `json:"lost,omitempty"`
	// Shared says that the object is in memory that other processes may share.
	Shared bool `json:"shared,omitempty"`
	// Timed waits end by themselves.
	Timed bool `json:"timed,omitempty"`
	// Periodic says that a timed wait is one turn of a loop, as a heartbeat's is.
	Periodic bool `json:"periodic,omitempty"`
	// Length is that of a sleep, where it could be read.
	Length Seconds `json:"length,omitempty"`
	// Remaining says that Length is what is left of the sleep: one until a deadline tells no more.
	Remaining bool `json:"remaining,omitempty"`
	// Confirmed says that the thread did not run while the rest was read, and
	// that what was read passed every check.
	Confirmed bool `json:"confirmed,omitempty"`
}

// A Releaser is a thread that can end a [Wait] in its own process.
type Releaser struct {
	// Task, Goroutine and TID are as in [Thread]. The first of them that is not 0 identifies it.
	Task      int `json:"task,omitempty"`
	Goroutine int `json:"goroutine,omitempty"`
	TID       int `json:"tid,omitempty"`
	// Evidence says how it is known to be one.
	Evidence Evidence `json:"evidence"`
}

// Evidence says how a link between a waiter and another thread is known.
type Evidence string

// Evidence that was read: the program's own data says so.
const (
	EvidenceRecorded Evidence = "recorded" // the resource names it: a lock's owner, the thread or task that is joined
	EvidenceHeld     Evidence = "held"     // its stack shows it inside the section that the resource guards
	EvidenceRuns     Evidence = "runs"     // it runs the work whose result is awaited
)

// Evidence from which a link is inferred.
const (
	EvidenceMember  Evidence = "member"  // it belongs to the team or pool that must do the work
	EvidenceWakes   Evidence = "wakes"   // it refers to the resource, and its code has a call that ends such a wait
	EvidenceRefers  Evidence = "refers"  // its variables, stack or registers point at the resource
	EvidenceServes  Evidence = "serves"  // it is at work in the process that has the descriptor's other end
	EvidencePolls   Evidence = "polls"   // it has the socket's other end in a set of descriptors that it polls at other times
	EvidenceStarted Evidence = "started" // the waiter started it
	EvidenceStill   Evidence = "still"   // it has stood still, in a wait for another lock, since this wait began
	EvidenceStuck   Evidence = "stuck"   // nothing links the two, but it is deadlocked, stopped, or stuck in the kernel or on a GPU
)

// WaitKind is the class of a [Wait].
type WaitKind string

// The kinds of wait.
const (
	WaitLock      WaitKind = "lock"       // a mutex, an rwlock or a runtime's own lock
	WaitGIL       WaitKind = "gil"        // CPython's interpreter lock
	WaitJoin      WaitKind = "join"       // the end of another thread, subtest or task
	WaitEvent     WaitKind = "event"      // a condition variable, an event, a select or another futex
	WaitSemaphore WaitKind = "semaphore"  // a permit
	WaitOnce      WaitKind = "once"       // the end of an initialization that runs once: a static's guard, an import
	WaitFuture    WaitKind = "future"     // the result of one piece of work
	WaitGroup     WaitKind = "group"      // the end of several: a wait group, a latch, a gather, a queue's join
	WaitReceive   WaitKind = "receive"    // an item from a queue or channel
	WaitSend      WaitKind = "send"       // room in a queue or channel, or a receiver
	WaitBarrier   WaitKind = "barrier"    // every other member's arrival
	WaitFlag      WaitKind = "flag"       // a change of a variable, which it checks in a loop
	WaitChild     WaitKind = "child"      // a child process's end
	WaitPipeRead  WaitKind = "pipe-read"  // data or the end of a pipe
	WaitPipeWrite WaitKind = "pipe-write" // room in a pipe
	WaitFIFO      WaitKind = "fifo"       // the opening of a FIFO's other end
	WaitClosed    WaitKind = "closed"     // a descriptor that was closed after the call began
	WaitFileLock  WaitKind = "file-lock"  // flock or fcntl
	WaitStdin     WaitKind = "stdin"      // an answer on standard input or the terminal
	WaitSocket    WaitKind = "socket"     // a peer
	WaitFile      WaitKind = "file"       // any other file or device
	WaitPoll      WaitKind = "poll"       // any of several descriptors
	WaitSleep     WaitKind = "sleep"      // time to pass
	WaitSignal    WaitKind = "signal"     // pause and its kin
	WaitGPU       WaitKind = "gpu"        // a KFD or DRM wait
)
