// Package hangtest gets the report of a real hang for a test.
package hangtest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// Cancel runs a hangwatch command line that writes report.json. Once the program
// has printed "ready" on stderr and all but its active threads rest, it cancels
// the job and returns the report. So no test depends on a time limit.
func Cancel(t testing.TB, active int, argv []string) *report.Report {
	t.Helper()
	silence, never, err := os.Pipe()
	require.NoError(t, err)
	defer silence.Close()
	defer never.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin = testprog.Dir(t), silence
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	line, _ := bufio.NewReader(stderr).ReadString('\n')
	require.Equal(t, "ready\n", line)

	var last *procpoll.Sample
	testprog.Until(t, "the program settles", func() bool {
		last = procpoll.Tree{Root: cmd.Process.Pid}.Take(last)
		moving := 0
		for _, p := range last.Processes[1:] {
			for _, thread := range p.Threads {
				if last.Time.Sub(thread.StillSince) < 50*time.Millisecond {
					moving++
				}
			}
		}
		return moving <= active
	})
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	_, _ = io.Copy(io.Discard, stderr)
	_ = cmd.Wait()
	file, err := os.Open(filepath.Join(cmd.Dir, "report.json"))
	require.NoError(t, err)
	defer file.Close()
	r, err := report.ReadJSON(file)
	require.NoError(t, err)
	return r
}
