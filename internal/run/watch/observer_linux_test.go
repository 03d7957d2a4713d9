package watch

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

func TestCaptureWhenNoPollHasAnswered(t *testing.T) {
	o := newObserver(Evidence{KernelLog: os.DevNull})
	defer o.close()
	// A panic counts as no answer, as a blocked read does, and takes no time.
	o.take = func(procpoll.Tree, *procpoll.Sample) *procpoll.Sample { panic("no answer") }
	rep := o.newReport(nil, report.OutcomeTimeout)
	o.capture(t.Context(), rep, capture.Options{Mode: capture.Gentle}, true)
	assert.Empty(t, rep.Processes)
	require.Len(t, o.gaps, 1)
	assert.Contains(t, o.gaps[0].Reason, "a read of /proc blocked")
}

func TestPanicInAnInspectionIsAnError(t *testing.T) {
	testprog.Start(t, "sleep", "600") // a child, for Keep to be asked about
	opts := InspectOptions{Keep: func(int, time.Duration) bool { panic("index out of range") }}
	_, err := Inspect(t.Context(), os.Getpid(), opts)
	assert.EqualError(t, err, "a bug in hangwatch: index out of range")
}
