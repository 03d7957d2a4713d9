package report

// A Process is one process of the watched tree.
type Process struct {
	PID  int      `json:"pid"`
	PPID int      `json:"ppid"`
	Argv []string `json:"argv"`
	Rank *int     `json:"rank,omitempty"`
	// Host is set in a report merged from several machines.
	Host string `json:"host,omitempty"`
	// Age is how long it had existed at the capture.
	Age Seconds `json:"age,omitempty"`
	// Death is set when the process had died, or was dying, at the capture.
	Death *Death `json:"death,omitempty"`
	// HandlesSignals says that it handles a signal by which a timer or another process may end its waits.
	HandlesSignals bool `json:"handles_signals,omitempty"`
	// IgnoresInterrupt says that it ignores SIGINT, as what a script starts in the background does.
	IgnoresInterrupt bool `json:"ignores_interrupt,omitempty"`
	// BlockedSignals names the requests to end, such as "SIGTERM", that were sent to it and that all its threads block.
	BlockedSignals []string `json:"blocked_signals,omitempty"`
	// TimerPending says that alarm, setitimer or timer_settime is yet to send it a signal.
	TimerPending bool `json:"timer_pending,omitempty"`
	// Collectives holds the latest entries of PyTorch's flight recorder, oldest first.
	Collectives []Collective `json:"collectives,omitempty"`
	// UnflushedOutput was printed, but was still in stdio's buffer.
	UnflushedOutput string   `json:"unflushed_output"`
	Threads         []Thread `json:"threads"`
	Maps            []Map    `json:"maps"`
}

// A Death says how a process ended.
type Death struct {
	// Signal is a name such as "SIGSEGV"; when it is empty the process exited with ExitCode.
	Signal   string `json:"signal,omitempty"`
	ExitCode int    `json:"exit_code,omitempty"`
	// TID is the thread that took the signal, when that was seen.
	TID int `json:"tid,omitempty"`
	// Cause describes the fault, such as "stack overflow".
	Cause string `json:"cause,omitempty"`
	// Unreaped says that its parent had not collected it by the capture.
	Unreaped bool `json:"unreaped,omitempty"`
	// At is when it died, counted from the start; 0 when that is not known.
	At Seconds `json:"at,omitempty"`
}

// A Map is a range of a process's memory. A report lists those that hold code.
type Map struct {
	Path    string  `json:"path"`
	Start   Address `json:"start"`
	End     Address `json:"end"`
	Offset  Address `json:"offset"`
	BuildID string  `json:"build_id,omitempty"`
}

// A Thread is a thread of the kernel's, or a parked goroutine or suspended asyncio task, whose TID is 0.
type Thread struct {
	TID  int    `json:"tid"`
	Name string `json:"name"`
	// State is the kernel's letter, such as R, S, D or T.
	State string `json:"state"`
	Wchan string `json:"wchan"`
	// Syscall is the system call's name, or "running".
	Syscall     string   `json:"syscall"`
	KernelStack []string `json:"kernel_stack"`
	// CPU is the processor time that it has used.
	CPU      Seconds  `json:"cpu"`
	Activity Activity `json:"activity,omitzero"`
	Wait     *Wait    `json:"wait,omitempty"`
	HoldsGIL bool     `json:"holds_gil,omitempty"`
	// Goroutine is the id of the goroutine that it is, or that it runs.
	Goroutine int `json:"goroutine,omitempty"`
	// Task numbers the suspended asyncio task that it is, from 1 in each process.
	Task int `json:"task,omitempty"`
	// Creator is the id of the goroutine that started its goroutine; 0 means that it is not known.
	Creator int `json:"creator,omitempty"`
	// Test names the Go test that its goroutine runs, as in "TestCopy/small".
	Test string `json:"test,omitempty"`
	// RunsTest marks the goroutine of the test that passed its limit, where that is known.
	RunsTest bool `json:"runs_test,omitempty"`

	Blamed bool `json:"blamed,omitempty"`
	// Group is the index of its entry in [Report.Groups].
	Group int `json:"group"`

	// CapturedBy is "shim", "ptrace" or "proc"; it is empty without a stack.
	CapturedBy string `json:"captured_by"`
	// Frames is innermost first. Threads with equal stacks may share the slice.
	Frames []Frame `json:"frames"`
	// Locals holds the variables of the user's Python frames, under --locals.
	Locals []Local `json:"locals,omitempty"`
	// StackError says why the stack is missing or ends early.
	StackError string `json:"stack_error,omitempty"`
	// Samples says where a thread that kept running was found, commonest first.
	Samples []Sample `json:"samples,omitempty"`
}

// A Local is an argument or a local variable of a frame.
type Local struct {
	// Frame is the index of its frame in [Thread.Frames].
	Frame int    `json:"frame"`
	Name  string `json:"name"`
	// Value is short, and spelled as its language would.
	Value string `json:"value"`
}

// Activity is what a thread did shortly before the capture.
type Activity struct {
	// Window is how long it was observed; 0 means a single look.
	Window Seconds `json:"window"`
	// Load is the share of the window in which it ran or was ready to run.
	Load float64 `json:"load"`
	// Wakeups counts the times that it was put on a processor in the window.
	Wakeups int `json:"wakeups"`
	// Still is how long it is known not to have run at all.
	Still Seconds `json:"still"`
	// Returned says that a blocking GPU call of its own was seen to return, and to be made again.
	Returned bool `json:"returned,omitempty"`
	// LeftCollective says the same of one of MPI's collectives, and LeftExchange of a blocking send, receive or wait.
	LeftCollective bool `json:"left_collective,omitempty"`
	LeftExchange   bool `json:"left_exchange,omitempty"`
	// GPUQuery is the call with which the loop that it is in asks whether the GPU is done.
	GPUQuery string `json:"gpu_query,omitempty"`
}

// A Frame is one call of a stack. An inlined call, a Python call and a Go call are frames too.
type Frame struct {
	PC Address `json:"pc"`
	// Module is the path of the file that holds the code.
	Module string `json:"module"`
	// Offset is PC as an address of that file, which addr2line takes.
	Offset Address `json:"offset"`
	// Function is empty when no symbol covers PC.
	Function string `json:"function"`
	File     string `json:"file"`
	Line     int    `json:"line"`
	// Language is "python", "go", or empty for other native code.
	Language string `json:"language,omitempty"`
	// Inlined says that the call was inlined into the next frame.
	Inlined bool `json:"inlined,omitempty"`
	// Guessed says that it was found by a search of the stack, not from unwind tables.
	Guessed bool `json:"guessed,omitempty"`
	// Signal marks the point at which a signal handler was entered.
	Signal bool `json:"signal,omitempty"`
	// User says that the code is the user's own, not a system's or a runtime's.
	User bool `json:"user,omitempty"`
	// Omitted counts the frames after this one that were cut from a very deep stack.
	Omitted int `json:"omitted,omitempty"`
	// Source is the text of the line, kept for the culprit's frame.
	Source string `json:"source,omitempty"`
	// Calls names the function that its call instruction leads to, where the frame above has no name.
	Calls string `json:"calls,omitempty"`
}

// A Sample is a place where a running thread was found, and how often.
type Sample struct {
	Frame
	Count int `json:"count"`
}

// A Group is a set of threads with the same stack.
type Group struct {
	TIDs  []int `json:"tids"`
	Ranks []int `json:"ranks"`
}

// A Poll is one look at /proc, or several in a row that saw the same.
type Poll struct {
	At    Seconds `json:"at"`
	Until Seconds `json:"until"`
	Count int     `json:"count"`
	// Threads has an entry for each set of threads that looked alike.
	Threads []PolledThreads `json:"threads"`
}

// PolledThreads are threads of one process that looked alike in a [Poll].
type PolledThreads struct {
	PID         int      `json:"pid"`
	TIDs        []int    `json:"tids"`
	Name        string   `json:"name"`
	State       string   `json:"state"`
	Syscall     string   `json:"syscall,omitempty"`
	Wchan       string   `json:"wchan,omitempty"`
	KernelStack []string `json:"kernel_stack,omitempty"`
	// CPU is the processor time that they had used together by [Poll.Until].
	CPU Seconds `json:"cpu"`
}
