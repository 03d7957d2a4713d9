package gpu

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/internal/gpu/aql"
	"github.com/hangwatch/hangwatch/report"
)

func TestMovingOrStuck(t *testing.T) {
	type state struct {
		finished uint64
		head     string
	}
	for name, c := range map[string]struct {
		states [4]state // 8, 4 and 2 seconds before the last
		moving bool
		still  report.Seconds
	}{
		"stuck":                    {[4]state{{5, "a"}, {5, "a"}, {5, "a"}, {5, "a"}}, false, 8},
		"empty":                    {[4]state{{5, ""}, {5, ""}, {5, ""}, {5, ""}}, false, 8},
		"quick kernels":            {[4]state{{5, ""}, {500, "a"}, {750, "b"}, {999, ""}}, true, 0},
		"long kernels":             {[4]state{{5, "a"}, {7, "a"}, {7, "a"}, {7, "a"}}, true, 4},
		"a start, then a hang":     {[4]state{{1, "a"}, {3, "b"}, {3, "b"}, {3, "b"}}, false, 4},
		"quick ones, then a hang":  {[4]state{{5, "a"}, {500, "a"}, {500, "a"}, {500, "a"}}, false, 4},
		"work that has only begun": {[4]state{{5, ""}, {5, ""}, {5, ""}, {5, "a"}}, true, 0},
	} {
		h, now := &history{}, time.Now()
		for i, s := range c.states {
			q := report.Queue{Finished: s.finished}
			if s.head != "" {
				q.Pending, q.Head = 1, &report.Packet{Kind: report.PacketLaunch, Kernel: s.head}
			}
			h.looks = append(h.looks, queueLook{time: now.Add(-[]time.Duration{8, 4, 2, 0}[i] * time.Second), queues: []aql.Queue{{Queue: q}}})
		}
		q := h.compare(h.last().queues[0].Queue, 16)
		assert.Equal(t, c.moving, q.Moving, name)
		assert.Equal(t, c.still, q.Still, name)
	}
}

func TestLooksFromBeforeTheStallDoNotCount(t *testing.T) {
	now, stuck := time.Now(), report.Queue{Finished: 9, Pending: 1, Head: &report.Packet{Kind: report.PacketLaunch, Kernel: "a"}}
	h := &history{looks: []queueLook{
		{time: now.Add(-10 * time.Second), queues: []aql.Queue{{}}},
		{time: now.Add(-2 * time.Second), queues: []aql.Queue{{Queue: stuck}}},
		{time: now, queues: []aql.Queue{{Queue: stuck}}},
	}}
	for name, rep := range map[string]*report.Report{
		"a limit":  {Elapsed: 60, Limit: &report.Limit{Flag: "--idle", Seconds: 4}},
		"a cancel": {Elapsed: 60, Progress: report.Progress{LastOutput: 57}},
	} {
		q := h.compare(stuck, stallTime(rep))
		assert.False(t, q.Moving, name)
		assert.Equal(t, report.Seconds(2), q.Watched, name)
	}
}

// BenchmarkLook times a first look at the queues of the process that HANGWATCH_TEST_PID names.
func BenchmarkLook(b *testing.B) {
	pid, err := strconv.Atoi(os.Getenv("HANGWATCH_TEST_PID"))
	if err != nil {
		b.Skip("HANGWATCH_TEST_PID names no ROCm process")
	}
	for b.Loop() {
		s := &queueSource{}
		s.look(b.Context(), []int{pid})
		if h := s.histories[pid]; h == nil || len(h.last().queues) == 0 {
			b.Fatal("it has no queues")
		}
		s.close()
	}
}
