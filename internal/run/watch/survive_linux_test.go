package watch

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func TestPanicInDiagnosisKeepsTheStacks(t *testing.T) {
	thread := report.Thread{TID: 5, Name: "worker", Frames: []report.Frame{{Function: "drain_queue", File: "queue.c", Line: 7, User: true}}}
	rep := &report.Report{Outcome: report.OutcomeTimeout, ExitCode: ExitLimit, Processes: []report.Process{{PID: 5, Threads: []report.Thread{thread}}}}
	survive(rep, "diagnosis", func() { panic("index out of range") })
	assert.Regexp(t, `(?s)^hangwatch: unknown.*drain_queue`, rep.Text())
	assert.Contains(t, rep.Text(), "index out of range")
}
