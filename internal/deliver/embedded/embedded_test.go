package embedded

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func rankReport(rank int) *report.Report {
	process := report.Process{PID: 100 + rank, Rank: &rank, Argv: []string{"./solver"}}
	for group := range 4 {
		var frames []report.Frame
		for depth := range 10 {
			frames = append(frames, report.Frame{
				PC: report.Address(0x7f0000000000 + rank<<20 + group<<12 + depth*40), Module: "/opt/solver/lib/libsolver.so.3",
				Function: fmt.Sprintf("solver::stage_%d_%d(Grid&)", group, depth), File: "/home/ci/solver/src/stages.cpp", Line: 10 * depth,
			})
		}
		for range 2 {
			process.Threads = append(process.Threads, report.Thread{TID: 100 + rank + len(process.Threads), State: "S", Group: group, Frames: frames})
		}
	}
	return &report.Report{Schema: report.Schema, Outcome: report.OutcomeTimeout, Rank: &rank, Processes: []report.Process{process}}
}

// writes keeps what each call of Write was given.
type writes []string

func (w *writes) Write(p []byte) (int, error) {
	*w = append(*w, string(p))
	return len(p), nil
}

func blockOf(t testing.TB, r *report.Report) []string {
	var lines writes
	require.NoError(t, Write(&lines, r))
	return lines
}

func interleaved(blocks ...[]string) []string {
	var log []string
	for i := 0; slices.ContainsFunc(blocks, func(b []string) bool { return i < len(b) }); i++ {
		for _, b := range blocks {
			log = append(log, b[min(i, len(b)):min(i+1, len(b))]...)
		}
	}
	return log
}

const testLimit = 1 << 20

func find(t *testing.T, lines ...string) (ranks []int, damaged string) {
	t.Helper()
	reports, errs, err := findWithin(strings.NewReader(strings.Join(lines, "")), testLimit)
	require.NoError(t, err)
	for _, r := range reports {
		ranks = append(ranks, *r.Rank)
	}
	if len(errs) > 0 {
		damaged = errors.Join(errs...).Error()
	}
	return ranks, damaged
}

func TestRoundTrip(t *testing.T) {
	original := rankReport(7)
	lines := blockOf(t, original)
	for _, line := range lines {
		assert.Regexp(t, `^hangwatch@1 [-\w ]{20,150}\n$`, line)
	}
	reports, damaged, err := Find(iotest.OneByteReader(strings.NewReader(strings.Join(lines, ""))))
	require.NoError(t, err)
	require.Empty(t, damaged)
	require.Len(t, reports, 1)
	assert.Equal(t, lines, blockOf(t, reports[0]))
	assert.Equal(t, original.Processes[0].Threads[3].Frames, reports[0].Processes[0].Threads[3].Frames)
}

func TestLogsAsTheyAreSaved(t *testing.T) {
	log := interleaved(blockOf(t, rankReport(0)), blockOf(t, rankReport(1)), blockOf(t, rankReport(2)))
	for name, decorate := range map[string]func(string) string{
		"prefix and CRLF": func(l string) string { return "\ufeff2026-01-05T10:00:00Z [1,0]<stderr>: " + l + "\r\n\r\n" },
		"colour":          func(l string) string { return "\x1b[01;31m\x1b[K" + l[:9] + "\x1b[m\x1b[K" + l[9:] + "\x1b[0m\n" },
		"JSON":            func(l string) string { return `{"log":"` + l + `\n"}` + "\n" },
		"twice":           func(l string) string { return l + "\n" + l + "\n" },
		"joined":          func(l string) string { return l },
		"one long line":   func(l string) string { return strings.Repeat("x", 21_800) + l },
		"other mentions":  func(l string) string { return "ssh hangwatch@1 a b c d e\n" + l + "\n" },
	} {
		var lines []string
		for _, line := range log {
			lines = append(lines, decorate(strings.TrimSuffix(line, "\n")))
		}
		ranks, damaged := find(t, lines...)
		assert.Equal(t, []int{0, 1, 2}, ranks, name)
		assert.Empty(t, damaged, name)
	}
	ranks, _ := find(t, slices.Concat(log, log)...)
	assert.Equal(t, []int{0, 1, 2}, ranks)
}

func TestDamageLosesOneRank(t *testing.T) {
	first, victim, last := blockOf(t, rankReport(0)), blockOf(t, rankReport(1)), blockOf(t, rankReport(2))
	var cutShort []string
	for _, line := range victim {
		cutShort = append(cutShort, line[:45]+"\n")
	}
	variants := [][]string{victim[:len(victim)-1], victim[1:], cutShort}
	for column := range len(victim[1]) - 1 {
		if column > 40 && column%10 != 0 {
			continue // the data is all alike
		}
		changed := []byte(victim[1])
		changed[column] ^= 1
		variants = append(variants, slices.Concat(victim[:1], []string{string(changed)}, victim[2:]))
	}
	for _, variant := range variants {
		ranks, damaged := find(t, interleaved(first, variant, last)...)
		assert.Equal(t, []int{0, 2}, ranks)
		assert.Regexp(t, `^the report of rank 1 is lost: .*damaged.*$`, damaged)
	}
}

func TestARepeatMendsADamagedBlock(t *testing.T) {
	lines := blockOf(t, rankReport(1))
	ranks, damaged := find(t, slices.Concat(lines[:2], []string{lines[2][:60] + "\n"}, lines)...)
	assert.Equal(t, []int{1}, ranks)
	assert.Empty(t, damaged)
}

func TestRefusals(t *testing.T) {
	for cause, text := range map[string][]byte{
		"rank 4 is lost: it is larger than the limit of 1 MiB": bytes.Repeat([]byte(" "), testLimit+1),
		"rank 4 is lost: the report has schema 9":              []byte(`{"schema": 9}`),
	} {
		var lines writes
		require.NoError(t, writeBlock(&lines, "4", text))
		ranks, damaged := find(t, slices.Concat(lines, blockOf(t, rankReport(5)))...)
		assert.Equal(t, []int{5}, ranks)
		assert.Contains(t, damaged, cause)
	}
}

func TestUnreadableLog(t *testing.T) {
	log := io.MultiReader(strings.NewReader(strings.Join(blockOf(t, rankReport(0)), "")), iotest.ErrReader(io.ErrClosedPipe))
	reports, _, err := Find(log)
	require.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Len(t, reports, 1)
}

func FuzzFind(f *testing.F) {
	f.Add(strings.Join(blockOf(f, &report.Report{}), "\x1b[0m"))
	f.Add("hangwatch@1 id 3 1 2 data 00000000\nhangwatch@2 id - 1 1 \x1b[")
	f.Fuzz(func(t *testing.T, log string) {
		reports, damaged, err := Find(strings.NewReader(log))
		require.NoError(t, err)
		assert.LessOrEqual(t, len(reports)+len(damaged), strings.Count(log, "@"))
	})
}

func BenchmarkFind(b *testing.B) {
	for _, ranks := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(ranks, " ranks"), func(b *testing.B) {
			blocks := make([][]string, ranks)
			for rank := range blocks {
				blocks[rank] = blockOf(b, rankReport(rank))
			}
			log := strings.Join(interleaved(blocks...), "")
			var reports []*report.Report
			for b.Loop() {
				reports, _, _ = Find(strings.NewReader(log))
			}
			runtime.GC()
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.HeapAlloc>>20), "MiB-live")
			require.Len(b, reports, ranks)
		})
	}
}
