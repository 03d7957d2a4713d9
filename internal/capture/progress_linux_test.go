package capture

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// stepper runs a shell script in which $STEPS is testdata/steps.py. step returns once that has taken its next steps.
var (
	allLines = Lines{Watched: true, Trend: output.TrendOf}
	steps    = Lines{Watched: true, Trend: output.TrendOf, Chosen: regexp.MustCompile("(?m)^step").MatchString}
)

func stepper(t *testing.T, script string) (dir string, step func() Outputs) {
	t.Helper()
	program, err := filepath.Abs("testdata/steps.py")
	require.NoError(t, err)
	done, theirs, err := os.Pipe()
	require.NoError(t, err)
	cmd := exec.Command("sh", "-c", script)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = t.TempDir(), []*os.File{theirs}, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{"PATH=/usr/bin:/bin", "STEPS=" + testprog.Tool(t, "/usr/bin/python3") + " " + program}
	orders, err := cmd.StdinPipe()
	require.NoError(t, err)
	_, err = cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		_, _ = done.Close(), theirs.Close()
	})
	return cmd.Dir, func() Outputs {
		_, err := orders.Write([]byte("\n"))
		require.NoError(t, err)
		require.NoError(t, done.SetReadDeadline(time.Now().Add(testprog.Patience)))
		_, err = done.Read(make([]byte, 1))
		require.NoError(t, err)
		return OutputsOf(procpoll.Tree{Root: cmd.Process.Pid}.Take(nil))
	}
}

func TestSignsOfProgress(t *testing.T) {
	for kind, want := range map[string]report.Sign{
		"log":         {Text: "writing DIR/log", Trend: report.TrendRising},
		"gauges":      {Text: "writing DIR/log", Trend: report.TrendWandering},
		"one line":    {},
		"buffer":      {Text: "printing new lines into stdio's buffer", Trend: report.TrendRising},
		"files":       {Text: "writing files in DIR/out", Trend: report.TrendRising},
		"folders":     {Text: "writing files in DIR", Trend: report.TrendRising},
		"heartbeat":   {Text: "writing DIR/alive", Trend: report.TrendWandering},
		"commands":    {Text: "starting and finishing commands"},
		"thread pool": {Text: "finishing a pool's tasks", Trend: report.TrendRising},
		"map":         {Text: "finishing a pool's tasks", Trend: report.TrendRising},
		"imports":     {Text: "importing Python modules", Trend: report.TrendRising},
		"imported":    {},
		"stuck map":   {},
		"naps":        {},
		"probes":      {},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			dir, step := stepper(t, "exec $STEPS '"+kind+"'")
			modules := moduletest.NewSet(t)
			marks := []Marks{Mark(modules, step()), Mark(modules, step()), Mark(modules, step())}
			var got report.Sign
			if signs := Compare(marks, allLines).Signs; len(signs) > 0 {
				got = report.Sign{Text: strings.Replace(signs[0].Text, dir, "DIR", 1), Trend: signs[0].Trend}
			}
			assert.Equal(t, want, got)
			assert.Empty(t, Compare([]Marks{marks[0], marks[2], marks[2]}, allLines).Signs, "it has stopped")
			assert.Equal(t, kind == "buffer", len(Compare(marks, steps).Signs) > 0, "under --progress")
		})
	}
}

func TestFilesOfAnotherJobAreNoProgress(t *testing.T) {
	t.Parallel()
	dir, step := stepper(t, "exec $STEPS chatter")
	modules := moduletest.NewSet(t)
	var marks []Marks
	for i := range 3 {
		name := filepath.Join(dir, strconv.Itoa(i))
		require.NoError(t, os.WriteFile(name+".out", make([]byte, 1000), 0o600))
		log, err := os.Create(name + ".log")
		require.NoError(t, err)
		defer log.Close()
		for _, path := range []string{name + ".out", name + ".log"} {
			require.NoError(t, os.Chtimes(path, time.Now(), time.Now())) // the kernel's own stamp lags by a tick
		}
		marks = append(marks, Mark(modules, step()))
	}
	assert.Empty(t, Compare(marks, allLines).Signs)
}

func TestOnlyTextForTheWatchedOutputIsRead(t *testing.T) {
	for script, read := range map[string]bool{
		"$STEPS buffer; :":         true,
		"$STEPS buffer | tee copy": true,
		"$STEPS buffer | wc":       false,
		"x=$($STEPS buffer)":       false,
		"x=$($STEPS buffer | cat)": false,
		"($STEPS buffer >file); :": false,
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			_, step := stepper(t, script)
			found := func() (all string) {
				for _, text := range step().Unflushed(moduletest.NewSet(t)) {
					all += text
				}
				return all
			}
			if !read {
				assert.Empty(t, found())
				return
			}
			for deadline := time.Now().Add(testprog.Patience); !strings.HasPrefix(found(), "step 0\nstep 1\n"); { // tee may not have started
				require.True(t, time.Now().Before(deadline))
			}
		})
	}
}

func TestAdded(t *testing.T) {
	assert.Empty(t, Added("a\n", "a\n"))
	assert.Equal(t, "bc\n", Added("a\nb", "a\nbc\n"))
	assert.Equal(t, "c\n", Added("a\n", "c\n"))
}
