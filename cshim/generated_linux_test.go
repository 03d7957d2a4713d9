package cshim_test

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

// TestGeneratedPrograms runs small programs with and without hangwatch. Program N is the
// same on every run; HANGWATCH_TEST_PROGRAMS says how many there are, and -run picks one.
func TestGeneratedPrograms(t *testing.T) {
	t.Parallel()
	count, err := strconv.Atoi(cmp.Or(os.Getenv("HANGWATCH_TEST_PROGRAMS"), "60"))
	require.NoError(t, err)
	exe, hangwatch := testprog.Build(t, "testdata/steps.c", "-O1"), testprog.Hangwatch(t)
	for seed := range count {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			g, wiring := generator{rand.New(rand.NewPCG(uint64(seed), 0))}, wirings[seed%len(wirings)]
			launcher := slices.Concat([]string{exe}, g.inheritance(), []string{"launch", "0"})
			program := append([]string{exe}, g.program(!wiring.terminal)...)
			t.Logf("%+v: %s", wiring, strings.Join(slices.Concat(launcher, program), " "))

			bare := wiring.run(t, slices.Concat(launcher, program))
			got := wiring.run(t, slices.Concat(launcher, []string{hangwatch}, wiring.flags, []string{"--"}, program))
			require.NotContains(t, bare.record, "unknown step")
			if bare.status != 0 { // a report may follow the output
				got.stdout, _, _ = strings.Cut(got.stdout, "hangwatch: ")
				got.stderr, _, _ = strings.Cut(got.stderr, "hangwatch: ")
			}
			assert.Equal(t, bare, got)
		})
	}
}

// A generator makes programs for testdata/steps.c.
type generator struct{ *rand.Rand }

func (g generator) pick(words string) string {
	list := strings.Fields(words)
	return list[g.IntN(len(list))]
}

// signal favours those that the shim holds.
func (g generator) signal() string { return g.pick("1 2 2 4 6 6 7 8 10 11 11 13 14 14 14 15 16 28") }

// inheritance is what the command's parent has set up.
func (g generator) inheritance() []string {
	return strings.Split(g.pick("leads,0 leads,0 leads,0 ignore,1 ignore,2 block,10 block,14 open,0"), ",")
}

func (g generator) program(mayLeaveDaemon bool) []string {
	if mayLeaveDaemon && g.IntN(12) == 0 {
		return []string{"out", "3", "daemon", "2", g.pick("out err"), g.pick("1 5000"), "leads", "0", "exit", g.pick("0 3")}
	}
	return g.block(0)
}

// block returns a few steps, which share a signal so that they bear on each other.
func (g generator) block(depth int) (words []string) {
	signal := g.signal()
	for range 1 + g.IntN(9) {
		if g.IntN(5) == 0 {
			signal = g.signal()
		}
		switch kind := g.IntN(20); {
		case kind < 4:
			words = append(words, g.pick("handle handle-once handle-deeply handle-deeply handle-and-die handle-sysv ignore default block unblock"), signal)
		case kind < 6:
			words = append(words, g.pick("raise raise kill kill-group spawn"), signal)
		case kind < 9:
			words = append(words, g.pick("signals signals signal-stack alarm far-alarm exec"), g.pick("0 1"))
		case kind < 11:
			words = append(words, g.pick("setsid setpgid leads"), "0")
		case kind < 14:
			words = append(words, g.pick("out out err buffer"), g.pick("1 2 7 5000"))
		case kind < 17:
			words = append(words, g.pick("descriptors descriptors read close join-outputs open"), g.pick("0 1 2"))
		case depth < 2:
			inner := g.block(depth + 1)
			words = append(append(words, g.pick("fork fork thread"), strconv.Itoa(len(inner)/2)), inner...)
		}
	}
	switch g.IntN(8) {
	case 0, 1:
		return append(words, g.pick("exit _exit quick_exit exit_group"), g.pick("0 1 124 255"))
	case 2:
		return append(words, g.pick("abort segv bus overflow"), "0")
	case 3:
		return append(words, strings.Split(g.pick("no-descriptors,0,abort,0 outlive-crash,0,exit_group,0 outlive-crash,0,exec,0"), ",")...)
	}
	return words
}

// A wiring is where a program's output goes.
type wiring struct {
	file, terminal bool // else pipes
	joined         bool // stderr goes where stdout does
	flags          []string
}

var wirings = []wiring{
	{}, {joined: true}, {file: true}, {file: true, joined: true},
	{terminal: true, joined: true}, {terminal: true, joined: true, flags: []string{"--idle", "1h"}},
}

// An outcome is an ending, and what the program noted on descriptor 3.
type outcome struct {
	ending
	record string
}

func (w wiring) run(t *testing.T, argv []string) outcome {
	ctx, cancel := context.WithTimeout(t.Context(), testprog.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.SysProcAttr = []string{"NO_COLOR=1"}, &syscall.SysProcAttr{Setsid: true, Setctty: w.terminal}
	record, readRecord := wiring{}.open(t)
	stdout, readStdout := w.open(t)
	stderr, readStderr := stdout, func() string { return "" }
	if !w.joined {
		stderr, readStderr = w.open(t)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = stdout, stdout, stderr, []*os.File{record}
	if !w.terminal {
		input, err := os.Open("testdata/steps.c")
		require.NoError(t, err)
		defer input.Close()
		cmd.Stdin = input
	}
	require.NoError(t, cmd.Start())
	_, _, _ = record.Close(), stdout.Close(), stderr.Close()
	_ = cmd.Wait()
	require.NoError(t, ctx.Err())
	noted := readRecord() // it ends when the last process has
	return outcome{ending{cmd.ProcessState.ExitCode(), readStdout(), readStderr()}, noted}
}

// open returns the program's end of an output, and a function that returns all that was written there.
func (w wiring) open(t *testing.T) (*os.File, func() string) {
	if w.file {
		file, err := os.Create(filepath.Join(t.TempDir(), "output"))
		require.NoError(t, err)
		return file, func() string {
			text, _ := os.ReadFile(file.Name())
			return string(text)
		}
	}
	connect := os.Pipe
	if w.terminal {
		connect = pty.Open
	}
	reader, writer, err := connect()
	require.NoError(t, err)
	t.Cleanup(func() { _ = reader.Close() })
	read := sync.OnceValue(func() string {
		text, _ := io.ReadAll(reader)
		return string(text)
	})
	go read()
	return writer, read
}
