package procpoll

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

// sampleAt has threads that have each run for as long as the sample is late.
func sampleAt(second int, state byte, threads int) *Sample {
	p := Process{PID: 1}
	for tid := range threads {
		p.Threads = append(p.Threads, Thread{TID: tid + 1, Name: "worker", State: state, CPU: time.Duration(second) * time.Second})
	}
	return &Sample{Time: time.Time{}.Add(time.Duration(second) * time.Second), Processes: []Process{p}}
}

func TestUnchangedPollsFold(t *testing.T) {
	var timeline Timeline
	for second, state := range []byte("RRRS") {
		timeline.Add(sampleAt(second, state, 2))
	}
	alike := func(state string, cpu report.Seconds) []report.PolledThreads {
		return []report.PolledThreads{{PID: 1, TIDs: []int{1, 2}, Name: "worker", State: state, CPU: cpu}}
	}
	assert.Equal(t, []report.Poll{
		{At: 0, Until: 2, Count: 3, Threads: alike("R", 4)},
		{At: 3, Until: 3, Count: 1, Threads: alike("S", 6)},
	}, timeline.Polls())
}

func TestTimelineKeepsItsStartAndItsEnd(t *testing.T) {
	for _, c := range []struct{ threads, polls, kept int }{{1, 1000, maxPolls}, {maxPolledTIDs / 5, 9, 5}} {
		var timeline Timeline
		for second := range c.polls {
			timeline.Add(sampleAt(second, "RS"[second%2], c.threads))
		}
		polls := timeline.Polls()
		require.Len(t, polls, c.kept)
		assert.Zero(t, polls[0].At)
		assert.EqualValues(t, c.polls-1, polls[len(polls)-1].At)
	}
}
