package cshim_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// An ending is all that a program's parent sees. The status is as a shell gives it.
type ending struct {
	status         int
	stdout, stderr string
}

// run runs a program in a folder of its own, where it may leave a core dump.
func run(t *testing.T, argv ...string) ending {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testprog.Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, testprog.Tool(t, argv[0]), argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = testprog.Dir(t), &stdout, &stderr
	require.NoError(t, cmd.Start())
	_ = cmd.Wait()
	require.NoError(t, ctx.Err(), stderr.String())
	status := cmd.ProcessState.ExitCode()
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		status = 128 + int(wait.Signal())
	}
	return ending{status, stdout.String(), stderr.String()}
}

func wrapped(t *testing.T, argv ...string) ending {
	t.Helper()
	return run(t, append([]string{testprog.Hangwatch(t), "--"}, argv...)...)
}

// reported runs the command with the given arguments and reads its JSON report.
func reported(t *testing.T, subcommand string, args ...string) (ending, *report.Report) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.json")
	end := run(t, slices.Concat([]string{testprog.Hangwatch(t)}, strings.Fields(subcommand), []string{"--json", path}, args)...)
	text, err := os.ReadFile(path)
	require.NoError(t, err, end.stderr)
	r, err := report.ReadJSON(bytes.NewReader(text))
	require.NoError(t, err)
	return end, r
}

// assertInvisible checks that a program passes, and prints the same under hangwatch.
func assertInvisible(t *testing.T, argv ...string) {
	t.Helper()
	bare := run(t, argv...)
	require.Zero(t, bare.status, bare.stderr)
	require.NotEmpty(t, bare.stdout)
	assert.Equal(t, bare, wrapped(t, argv...))
}

func functions(thread report.Thread) []string {
	var names []string
	for _, frame := range thread.Frames {
		names = append(names, frame.Function)
	}
	return names
}
