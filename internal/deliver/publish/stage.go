package publish

import "time"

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
	// Buried follows Final if the tree printed much as it ended, after the report.
	Buried
)

// A Log is the stderr of a run, which the report shares with the command.
type Log struct {
	// Say prints text. It need not wait for the reader.
	Say func(text string)
	// GiveUp reports whether a report's pipe that has taken nothing for so long is left behind; nil means after stall.Patience.
	GiveUp func(stalled time.Duration) bool
}
