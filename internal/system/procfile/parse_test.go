package procfile

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	afterName = ") S 7 9 9 34816 11 4194304 90 0 0 0 30 12 0 0 20 0 3 0 500 8192 200 18446744073709551615" +
		" 1 2 3 0 0 0 0 0 0 0 0 0 17 1 0 0 0 0 0 4 5 6 7 8 9 10 1792\n"
	statusText = "Name:\tState: R\nState:\tD (disk sleep)\nTgid:\t40\nPid:\t41\nTracerPid:\t9\nNSpid:\t41\t3\n" +
		"SigPnd:\t0000000000000002\nSigBlk:\t8000000000000000\nSigCgt:\t0000000000002000\n" +
		"voluntary_ctxt_switches:\t5\nnonvoluntary_ctxt_switches:\t2\n"
	syscallText = "202 0x10 0x80 0x2 0x0 0x0 0xffffffffffffffff 0x7ffc00 0x7f0010\n"
)

func FuzzStatWithAnyName(f *testing.F) {
	for _, name := range []string{"", "plain", "a) R 1 (b", "two\nlines", "\xff)"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		stat, ok := ParseStat([]byte("9 (" + name + afterName))
		require.True(t, ok)
		assert.Equal(t, Stat{
			Name: name, State: 'S', PPID: 7, TTY: 34816, Threads: 3,
			CPU: 420 * time.Millisecond, Started: 5 * time.Second, WaitStatus: 7 << 8,
		}, stat)
	})
}

func TestStatOfAKernelThread(t *testing.T) {
	stat, _ := ParseStat([]byte("2 (kthreadd) S 0 0 0 0 -1 2129984 0 0 0 0 0 2 0 0 20 0 1 0 3 0 0"))
	assert.True(t, stat.Kernel)
}

func TestStatus(t *testing.T) {
	status := ParseStatus([]byte(statusText))
	assert.Equal(t, Status{State: 'D', TGID: 40, TracerPID: 9, InnerID: 3, Pending: 2, Blocked: 1 << 63, Caught: 0x2000, Switches: 7}, status)
	assert.True(t, status.Caught.Has(14) && status.Blocked.Has(64))
	assert.False(t, status.Caught.Has(13))
}

func TestSyscall(t *testing.T) {
	for text, want := range map[string]Syscall{
		"running\n":              {Running: true},
		"-1 0x7ffc00 0x7f0010\n": {Number: -1, SP: 0x7ffc00, PC: 0x7f0010},
		syscallText:              {Number: 202, Args: [6]uint64{0x10, 0x80, 2, 0, 0, 1<<64 - 1}, SP: 0x7ffc00, PC: 0x7f0010},
	} {
		got, ok := ParseSyscall([]byte(text))
		assert.True(t, ok, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "202 0x10", "-1 0xzz 0x1", "not a call", syscallText + " 0x1"} {
		_, ok := ParseSyscall([]byte(text))
		assert.False(t, ok, text)
	}
}

func TestSchedstat(t *testing.T) {
	account, ok := ParseSchedstat([]byte("3000 200 4\n"))
	assert.True(t, ok)
	assert.Equal(t, Schedstat{CPU: 3000, Queued: 200, Runs: 4}, account)
	_, ok = ParseSchedstat([]byte("0 0 0\n"))
	assert.False(t, ok)
}

func TestField(t *testing.T) {
	assert.Equal(t, "41", Field([]byte(statusText), "Pid"))
	assert.Empty(t, Field([]byte(statusText), "Sig"))
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"9 (a" + afterName, "1 ()", ") (", statusText, syscallText, "1 2 3", "a\x00b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if stat, ok := ParseStat(text); ok {
			assert.Contains(t, string(text), "("+stat.Name+")")
		}
		if call, ok := ParseSyscall(text); !ok {
			assert.Zero(t, call)
		}
		ParseStatus(text)
		ParseSchedstat(text)
		assert.NotContains(t, Field(text, "Pid"), "\n")
	})
}
