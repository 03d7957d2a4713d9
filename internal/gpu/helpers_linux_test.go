package gpu_test

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// attachWhenReady starts a program and, once it has printed "ready", watches it for the length of sample.
// Both run under launcher. So no test depends on how long a runtime takes to start.
func attachWhenReady(t *testing.T, launcher []string, sample string, program ...string) *report.Report {
	t.Helper()
	const script = `hangwatch=$1 sample=$2; shift 2; "$@" & read -r _; "$hangwatch" attach --sample "$sample" --json report.json $!; kill -9 $!`
	argv := append(append(launcher, "sh", "-c", script, "sh", testprog.Hangwatch(t), sample), program...)
	cmd := exec.Command(argv[0], argv[1:]...)
	var text bytes.Buffer
	cmd.Dir, cmd.Stdout = testprog.Dir(t), &text
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	cmd.Stderr = writer
	require.NoError(t, cmd.Start())
	require.NoError(t, writer.Close())

	require.NoError(t, reader.SetReadDeadline(time.Now().Add(testprog.Patience)))
	line, _ := bufio.NewReader(reader).ReadString('\n')
	go func() { _, _ = io.Copy(io.Discard, reader) }()
	require.NoError(t, stdin.Close())
	err = cmd.Wait()
	t.Log("\n" + text.String())
	require.Equal(t, "ready\n", line)
	require.NoError(t, err)
	return readReport(t, cmd.Dir)
}

func readReport(t *testing.T, dir string) *report.Report {
	t.Helper()
	file, err := os.Open(filepath.Join(dir, "report.json"))
	require.NoError(t, err)
	defer file.Close()
	r, err := report.ReadJSON(file)
	require.NoError(t, err)
	return r
}

// answer returns the lines of a report that give its verdict.
func answer(r *report.Report) string {
	text, _, _ := strings.Cut(r.Text(), "\n\n")
	return text
}
