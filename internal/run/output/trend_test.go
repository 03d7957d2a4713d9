package output

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func TestTrend(t *testing.T) {
	noise := func(i int) float64 { return float64(i*i*7919%101) / 10 }
	for name, c := range map[string]struct {
		line func(i int) string
		want report.Trend
	}{
		"steps":            {func(i int) string { return fmt.Sprintf("step %d loss %.1f", i, noise(i)) }, report.TrendRising},
		"a countdown":      {func(i int) string { return fmt.Sprintf("%d left", 900-7*i) }, report.TrendRising},
		"epochs":           {func(i int) string { return fmt.Sprintf("batch %d of 9, loss %.1f", i%9, noise(i)) }, report.TrendRising},
		"a monitor of it":  {func(i int) string { return fmt.Sprintf("tick %d: done=%d", i, 5*i) }, report.TrendRising},
		"beside a logger":  {func(i int) string { return []string{fmt.Sprint("cpu ", noise(i)), fmt.Sprint("file_", i)}[i%2] }, report.TrendRising},
		"a ticker":         {func(i int) string { return fmt.Sprintf("tick %d", i) }, report.TrendCounting},
		"gauges":           {func(i int) string { return fmt.Sprintf("10:00:%02d waiting 1, cpu %.1f%%", i, noise(i)) }, report.TrendWandering},
		"a clock":          {func(i int) string { return fmt.Sprintf("uptime=%d queue=3", 5*i) }, report.TrendWandering},
		"its own memory":   {func(i int) string { return fmt.Sprintf(`{"goroutines": 2, "heap": %d}`, 70000+32*i) }, report.TrendWandering},
		"ids":              {func(i int) string { return fmt.Sprintf("GET /job id=a1%06x", i*i*7919) }, report.TrendWandering},
		"a stopped number": {func(i int) string { return fmt.Sprintf("done=%d cpu=%.1f", min(i, 15), noise(i)) }, report.TrendWandering},
		"names":            {func(i int) string { return "compiling " + strings.Repeat("x", i) }, ""},
	} {
		text := ""
		for i := range 25 {
			text += c.line(i) + "\n"
		}
		assert.Equal(t, c.want, scanned(text).Summary().Progress.Trend, name)
		trend, isNew := TrendOf(text + "unfinish")
		assert.True(t, isNew, name)
		assert.Equal(t, c.want, trend, name)
	}
	_, isNew := TrendOf("starting\n" + strings.Repeat("no answer\n", 5))
	assert.False(t, isNew)
}

func TestChosenProgress(t *testing.T) {
	s := NewScanner(epoch)
	s.SetProgress(regexp.MustCompile(`^step \d`))
	stream := s.Stream()
	flood := strings.Repeat("polled\n", 100_000)
	for i, step := range []struct {
		text   string
		counts bool
	}{
		{"polled 1\n", false},
		{"\x1b[1mstep 1\x1b[0m\r\n", true},
		{"not a step 2\nst", false},
		{"ep 2", true},
		{"\npolled 2\n", false},
		{flood + "step 3\n" + flood, true},
		{"\rstep 4", true},
	} {
		stream.Scan([]byte(step.text), second(i))
		assert.Equal(t, step.counts, s.LastProgress().Equal(second(i)), i)
	}
	assert.Equal(t, []report.Seconds{1, 3, 5, 6}, s.Summary().Progress.News)
}

func TestALongFractionIsNoTimestamp(t *testing.T) {
	assert.False(t, sameLine("load 0.1700000000000001", "load 0.1700000000000002"))
	assert.True(t, sameLine("at 1700000000000001", "at 1700000000000002"))
}
