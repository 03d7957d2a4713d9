package report

// A RankSet is the ranks of a parallel job that do the same thing at the same place.
type RankSet struct {
	Ranks []int `json:"ranks"`
	// Hosts lists their machines, sorted.
	Hosts []string  `json:"hosts,omitempty"`
	State RankState `json:"state"`
	// Call is the collective or other library call that they are in, such as "all_reduce"; it may be empty.
	Call string `json:"call,omitempty"`
	// Detail says what else is known: how they ended, or what their own code waits for.
	Detail string `json:"detail,omitempty"`
	// Collective is their part in the first collective that the job could not finish, where they made one.
	Collective *Collective `json:"collective,omitempty"`
	// Frame is the innermost frame of the user's in a rank's main thread.
	Frame *Frame `json:"frame,omitempty"`
	// Caller is the frame further out that tells them from another set with the same Frame.
	Caller *Frame `json:"caller,omitempty"`
	// Odd marks the ranks that the verdict names.
	Odd bool `json:"odd,omitempty"`
}

// RankState says what a rank is doing.
type RankState string

// The states of a rank.
const (
	RankInCollective RankState = "collective"     // it waits for the other ranks, in a call that all must make
	RankInExchange   RankState = "point-to-point" // it waits to send to another rank, or to receive
	RankOnGPU        RankState = "gpu"            // it waits for its GPU, which may be running a collective
	RankElsewhere    RankState = "elsewhere"      // it is in none of these
	RankExited       RankState = "exited"
	RankRaised       RankState = "raised"  // an exception ended its program
	RankCrashed      RankState = "crashed" // a signal or a GPU fault did
	RankMissing      RankState = "missing" // the job's size says that it should be there
	RankUnknown      RankState = "unknown" // it has no stack
)

// A Collective is an entry of PyTorch's flight recorder: a collective that a rank has started.
type Collective struct {
	// Backend is "nccl" or "gloo".
	Backend string `json:"backend"`
	// Group names the process group; "0" is the default one.
	Group string `json:"group"`
	// Sequence counts the group's collectives from 1. Those with the same number meet each other.
	Sequence int `json:"sequence"`
	// Name is the backend's, such as "all_reduce".
	Name string `json:"name"`
	// Input describes its tensors, as in "float32[8, 16]".
	Input    string `json:"input,omitempty"`
	Finished bool   `json:"finished"`
}
