package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestPanicInDrawingStillPrintsTheStacks(t *testing.T) {
	frames := []Frame{{Function: "drain\x1b[2J", File: "queue.c", Line: 7}}
	r := &Report{Outcome: OutcomeTimeout, Processes: []Process{{PID: 5, Threads: []Thread{{TID: 6, Name: "worker", Frames: frames}}}}}
	text := r.orBareStacks(func() string { panic("index out of range") })
	assert.Regexp(t, `(?s)^hangwatch: timeout.*index out of range.*worker \(pid 5, tid 6\)\n +drain\\x1b\[2J  queue.c:7`, text)
}
