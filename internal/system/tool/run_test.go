//go:build linux

package tool

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

// With this variable set, the test binary runs its value as a tool.
const scriptVariable = "HANGWATCH_TEST_TOOL_SCRIPT"

func TestMain(m *testing.M) {
	if script := os.Getenv(scriptVariable); script != "" {
		os.Exit(Run(context.Background(), shell(script)).ExitCode)
	}
	goleak.VerifyTestMain(m)
}

func shell(script string) Command { return Command{Argv: []string{"sh", "-c", script}} }

// pidsIn waits until the file lists count processes.
func pidsIn(t *testing.T, path string, count int) (pids []string) {
	testprog.Until(t, "the processes have started", func() bool {
		text, _ := os.ReadFile(path)
		pids = strings.Fields(string(text))
		return len(pids) == count
	})
	return pids
}

func awaitDeath(t *testing.T, pids []string) {
	for _, pid := range pids {
		testprog.Until(t, pid+" is dead", func() bool {
			status, err := os.ReadFile("/proc/" + pid + "/status")
			return err != nil || strings.Contains(string(status), "State:\tZ")
		})
	}
}

func TestOutputAndStatus(t *testing.T) {
	c := shell(`cat; echo "$WORD" "$PWD"; echo err >&2; exit 3`)
	c.Env, c.Dir = []string{"WORD=out", "PATH=" + os.Getenv("PATH")}, "/"
	assert.Equal(t, Result{Output: []byte("out /\nerr\n"), ExitCode: 3}, Run(t.Context(), c))
	assert.Equal(t, 128+15, Run(t.Context(), shell("kill $$")).ExitCode)
}

func TestOpenStdin(t *testing.T) {
	c := shell("test -p /dev/stdin && exec timeout 0.01 cat")
	c.OpenStdin = true
	assert.Equal(t, 124, Run(t.Context(), c).ExitCode)
}

func TestCannotRun(t *testing.T) {
	require.ErrorIs(t, Run(t.Context(), Command{Argv: []string{"no-such-tool"}}).Err, exec.ErrNotFound)
	require.Error(t, Run(t.Context(), Command{}).Err)
}

func TestOutputIsBounded(t *testing.T) {
	c := shell("seq 100000")
	c.MaxOutput = 7
	assert.Equal(t, Result{Output: []byte("1\n2\n3\n4"), Truncated: true}, Run(t.Context(), c))
	c.KeepTail = true
	assert.Equal(t, Result{Output: []byte("100000\n"), Truncated: true}, Run(t.Context(), c))
}

func TestNothingSurvives(t *testing.T) {
	testprog.Tool(t, "setsid")
	// One child stays in the group, one leaves it and the pipe, and one leaves the session.
	const children = `echo started; child='echo $$ >>pids; exec sleep 600'
		sh -c "$child" & timeout 600 sh -c "$child" >/dev/null 2>&1 & setsid sh -c "$child" & `
	for _, hangs := range []bool{true, false} {
		t.Run(fmt.Sprint("hangs=", hangs), func(t *testing.T) {
			c := shell(children + "until [ -e go ]; do sleep 0.01; done")
			c.Dir = t.TempDir()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan Result)
			go func() { done <- Run(ctx, c) }()
			pids := pidsIn(t, filepath.Join(c.Dir, "pids"), 3)
			if hangs {
				cancel()
			} else {
				require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "go"), nil, 0o600))
			}
			result := <-done
			assert.Equal(t, hangs, result.TimedOut)
			assert.Equal(t, "started\n", string(result.Output))
			awaitDeath(t, pids)
		})
	}
}

func TestDiesWithItsParent(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	parent := exec.Command(self)
	parent.Dir = t.TempDir()
	parent.Env = append(os.Environ(), scriptVariable+"=echo $$ >pids; exec sleep 600")
	require.NoError(t, parent.Start())
	pids := pidsIn(t, filepath.Join(parent.Dir, "pids"), 1)
	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	awaitDeath(t, pids)
}
