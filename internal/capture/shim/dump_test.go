package shim

import (
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sample = `hangwatch-dump 1f 1f alarm 14 (for names and lines, run: hangwatch show THIS-LOG)
hangwatch-dump 1f 20 comm io worker
hangwatch-dump 1f 20 syscall running
hangwatch-dump 1f 20 registers 1 2 ffffffffffffffff 
hangwatch-dump 1f 20 frames a b 
hangwatch-dump 1f 20 frames c 
hangwatch-dump 1f 20 done 
hangwatch-dump 1f 0 map 1000-2000 r-xp 00000000 08:01 12   /my tests/a
hangwatch-dump 1f 0 build-id 1000 00ab
`

func find(t *testing.T, log string) []*Dump {
	t.Helper()
	dumps, err := FindDumps(strings.NewReader(log))
	require.NoError(t, err)
	return dumps
}

func TestFindDumps(t *testing.T) {
	want := []*Dump{{
		PID: 31, Limit: 20, BuildIDs: map[uint64]string{0x1000: "00ab"},
		Maps: []byte("1000-2000 r-xp 00000000 08:01 12   /my tests/a\n"),
		Threads: map[int]*Thread{32: {
			Name: "io worker", Syscall: "running", Registers: []uint64{1, 2, 1<<64 - 1}, Backtrace: []uint64{10, 11, 12}, Done: true,
		}},
	}}
	for name, log := range map[string]string{
		"clean":           sample,
		"no last newline": strings.TrimSpace(sample),
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(sample, "\n", "\r"),
		"hard spaces":     strings.ReplaceAll(sample, " ", "\u00a0"),
		"timestamps":      strings.ReplaceAll(sample, "\n", "\n[12:00:01] "),
		"colour":          strings.ReplaceAll(sample, "\n", "\x1b[0m\n\x1b[1;31m"),
		"after long line": strings.Repeat("x", 1<<20) + "\n" + sample,
	} {
		assert.Equal(t, want, find(t, log), name)
	}
}

func TestDumpsOfSeveralProcessesAndRuns(t *testing.T) {
	var mixed strings.Builder
	for line := range strings.Lines(sample) {
		mixed.WriteString(line + strings.Replace(line, "dump 1f", "dump 2f", 1))
	}
	dumps := find(t, mixed.String()+sample)
	require.Len(t, dumps, 3)
	for i, pid := range []int{0x1f, 0x2f, 0x1f} {
		assert.Equal(t, pid, dumps[i].PID)
		assert.Equal(t, []uint64{10, 11, 12}, dumps[i].Threads[32].Backtrace)
	}
}

func TestFindDumpsRefuses(t *testing.T) {
	_, err := FindDumps(strings.NewReader(strings.Repeat(sample, maxDumps+1)))
	assert.ErrorContains(t, err, fmt.Sprintf("more than %d dumps", maxDumps))
	_, err = FindDumps(iotest.ErrReader(assert.AnError))
	assert.ErrorIs(t, err, assert.AnError)
}

func FuzzFindDumps(f *testing.F) {
	f.Add(sample)
	f.Add("hangwatch-dump 1 2 crash b 1 0\r\nhangwatch-dump 1 ffffffffff frames\n\x1b[")
	f.Fuzz(func(t *testing.T, log string) {
		dumps, _ := FindDumps(strings.NewReader(log))
		for _, dump := range dumps {
			require.GreaterOrEqual(t, dump.PID, 0)
			require.NotEmpty(t, dump.Threads)
			require.LessOrEqual(t, len(dump.Maps), len(log))
			for tid := range dump.Threads {
				require.Positive(t, tid)
			}
		}
	})
}
