package report

// A Verdict says why the command hung or died, and who is to blame.
type Verdict struct {
	Kind      Kind      `json:"kind"`
	Certainty Certainty `json:"certainty"`
	Blame     Blame     `json:"blame"`
	// Summary is one sentence.
	Summary string `json:"summary"`
	// Culprits holds thread ids. Ids repeat across machines and goroutines
	// have none, so [Thread.Blamed] marks the same threads.
	Culprits []int `json:"culprits"`
	// Chain holds the waits that lead to the culprits, or that form the cycle.
	Chain []Link `json:"chain,omitempty"`
	// Notes holds further evidence, a sentence each.
	Notes []string `json:"notes,omitempty"`
	// Advice says what to do next.
	Advice string `json:"advice,omitempty"`
}

// A Link is one step of a wait chain.
type Link struct {
	// Waiter and Holder are labels such as "drain (tid 4103)". Holder is
	// empty when no thread is known to be at the other end.
	Waiter    string `json:"waiter"`
	WaiterTID int    `json:"waiter_tid"`
	Holder    string `json:"holder,omitempty"`
	HolderTID int    `json:"holder_tid,omitempty"`
	// Object is what is waited for, such as "queue_lock".
	Object string `json:"object"`
	// Text completes a sentence that starts with Waiter.
	Text string `json:"text"`
	// Evidence says how Holder is known; it is empty without one.
	Evidence Evidence `json:"evidence,omitempty"`
	// Inferred says that the link was inferred from that evidence, not read.
	Inferred bool `json:"inferred,omitempty"`
}

// Kind is the class of a verdict. docs/verdicts.md gives the evidence for each.
type Kind string

// The kinds of verdict.
const (
	Spin            Kind = "spin"
	Deadlock        Kind = "deadlock"
	Blocked         Kind = "blocked"
	Stopped         Kind = "stopped"
	Uninterruptible Kind = "uninterruptible"
	GPUWait         Kind = "gpu-wait"
	GPUFault        Kind = "gpu-fault"
	OOM             Kind = "oom"
	Slow            Kind = "slow"
	Crash           Kind = "crash"
	Unknown         Kind = "unknown"
)

// Certainty says how far the evidence carries a verdict.
type Certainty string

// The degrees of certainty.
const (
	Proven Certainty = "proven"
	Likely Certainty = "likely"
)

// Blame says whether to look at the program or at the machine.
type Blame string

// Who is to blame.
const (
	BlameProgram Blame = "program"
	BlameMachine Blame = "machine"
	BlameUnknown Blame = "unknown"
)
