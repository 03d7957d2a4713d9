package publish

// A Stage says how complete a report is.
type Stage int

// The stages. Only Final is always reached.
const (
	// Draft has the host's evidence; slow, opt-in steps come next.
	Draft Stage = iota
	// Ready has all the evidence, and the tree is still to be ended.
	Ready
	// Final adds the survivors and the traced rerun.
	Final
)
