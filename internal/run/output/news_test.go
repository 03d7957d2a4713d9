package output

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func sameLine(a, b string) bool { return timeless(a) == timeless(b) }

func TestSameLine(t *testing.T) {
	for _, pair := range [][2]string{
		{"2026-01-05T10:00:00.1234567Z idle", "2026-01-06T00:00:01.5Z idle"},
		{"2026-01-05 10:00:00,123 INFO idle", "2026-01-05 10:00:01,004 INFO idle"},
		{"2026/01/05 10:00:00 idle", "2026/01/05 10:00:09 idle"},
		{"time=2026-01-05T10:00:00+01:00 idle", "time=2026-01-05T10:00:07+01:00 idle"},
		{"Jan  5 23:59:59 host idle", "Jan  6 00:00:00 host idle"},
		{"Sat Jan 31 23:59:59 UTC 2026", "Sun Feb  1 00:00:00 UTC 2026"},
		{"I0105 23:59:59.000123 77 a.cc:8] idle", "I0106 00:00:00.000456 77 a.cc:8] idle"},
		{"[    9.345] idle", "[   10.001] idle"},
		{"[9.3] idle", "[ 10.0] idle"},
		{"12.345: idle", "13.001: idle"},
		{"1767607200 idle", "1767607201 idle"},
		{"ts=1767607200.25 idle", "ts=1767607201.5 idle"},
		{"1767607200123 idle", "1767607201456 idle"},
		{"idle for 12.3s", "idle for 1m30.5s"},
		{"idle (250 ms)", "idle (3 seconds)"},
		{":3:queue.cpp :88 : 4242 us: idle", ":3:queue.cpp :88 : 5353 us: idle"},
		{"4/9 [00:12<00:15, 3.61it/s]", "4/9 [00:13<00:17, 1.20s/it]"},
	} {
		assert.True(t, sameLine(pair[0], pair[1]), pair)
	}
	for _, pair := range [][2]string{
		{"step 1", "step 2"},
		{"10:00:00 step 1 took 5s", "10:00:05 step 2 took 5s"},
		{"loss 0.532", "loss 0.531"},
		{"0.001 0.53", "0.002 0.53"},
		{"a.c:12:34: note", "a.c:12:35: note"},
		{"3 steps", "4 steps"},
		{"test_5s", "test_6s"},
		{"copied 1000000000 bytes", "copied 1100000000 bytes"},
		{"I0105 10:00:00 x", "E0105 10:00:00 x"},
	} {
		assert.False(t, sameLine(pair[0], pair[1]), pair)
	}
}

func TestNews(t *testing.T) {
	const chunks = 60
	clock := func(i int) string { return second(i).Format("2006-01-02T15:04:05.000Z") }
	numbered := func(format string) func(int) string { return func(i int) string { return fmt.Sprintf(format, i) } }
	for name, c := range map[string]struct {
		chunk    func(i int) string
		progress bool
	}{
		"steps":                {numbered("step %d\n"), true},
		"numbers":              {numbered("%d\n"), true},
		"numbers in a row":     {numbered("%d "), true},
		"steps that wait":      {numbered("step %d: waiting for data\n"), true},
		"work with a backlog":  {numbered("processed %d, 3 waiting\n"), true},
		"tests named for wait": {numbered("running wait test_%d\n"), true},
		"dots":                 {func(int) string { return "." }, true},
		"dots in rows":         {func(i int) string { return map[bool]string{true: ".\n", false: "."}[i%25 == 0] }, true},
		"progress bar":         {numbered("\r%d%% |###   |"), true},
		"bar without numbers":  {func(i int) string { return "\r[" + strings.Repeat("-", i) + "]" }, true},

		"one line":         {func(i int) string { return clock(i) + " queue is full\n" }, false},
		"cycle":            {func(i int) string { return clock(i) + []string{" lock\n", " look\n", " unlock\n"}[i%3] }, false},
		"attempts":         {numbered("waiting for lock, attempt %d\n"), false},
		"retries":          {numbered("connection refused, retrying (%d/100)\n"), false},
		"waiting dots":     {func(i int) string { return map[bool]string{true: "Waiting for the server", false: "."}[i == 0] }, false},
		"spinner":          {func(i int) string { return "\rworking " + `|/-\`[i%4:][:1] }, false},
		"spinner in place": {func(i int) string { return "\b" + `|/-\`[i%4:][:1] }, false},
		"braille spinner":  {func(i int) string { return fmt.Sprintf("\r%c building (%ds)", '⠀'+i, i) }, false},
		"stuck bar":        {numbered("\r45%%|##  | 45/100 [00:%02d<00:15, 3.6it/s]"), false},
		"blank lines":      {func(int) string { return "\n" }, false},
		"cut anywhere": {func(i int) string {
			line := clock(i/9) + " queue is still full\n"
			return line[i%9*5 : i%9*5+5]
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			var all []string
			for i := range chunks {
				all = append(all, c.chunk(i))
			}
			news := scanned(all...).Summary().Progress.News
			if c.progress {
				require.Len(t, news, maxMoments)
				assert.GreaterOrEqual(t, news[maxMoments-1], report.Seconds(chunks-1))
			} else if len(news) > 0 {
				assert.Less(t, news[len(news)-1], report.Seconds(10), news)
			}
		})
	}
}

func TestNewsIsSpacedAndRepeatsAreCounted(t *testing.T) {
	s := NewScanner(epoch)
	stream := s.Stream()
	for i := range 25 {
		stream.Scan(fmt.Appendf(nil, "step %d\n", i), epoch.Add(time.Duration(i)*time.Millisecond))
	}
	stream.Scan([]byte("step 24\r\nstep 23\r\n"), second(1))
	assert.Equal(t, report.Progress{Watched: true, LastOutput: 1, News: []report.Seconds{0, 0.01, 0.02}, Repeats: 2, Trend: report.TrendRising},
		s.Summary().Progress)
}

func TestNewsInAFlood(t *testing.T) {
	for _, format := range []string{"step %d\n", "%d ms: queue is full\n"} {
		s := NewScanner(epoch)
		stream, line := s.Stream(), 0
		for tick := range 100 {
			var chunk []byte
			for ; len(chunk) < 16<<10; line++ {
				chunk = fmt.Appendf(chunk, format, line)
			}
			stream.Scan(chunk, epoch.Add(time.Duration(tick)*5*time.Millisecond))
		}
		news := s.Summary().Progress.News
		assert.Equal(t, strings.HasPrefix(format, "step"), news[len(news)-1] > 0.45, "%q: %v", format, news)
	}
}

func TestAFloodsNewsKeepsItsTime(t *testing.T) {
	s := flooded(append(variedLog(1<<20), "\nstuck\n"...))
	s.streams[0].Scan([]byte("stuck\n"), second(60))
	assert.Equal(t, []report.Seconds{1}, s.Summary().Progress.News)
}
