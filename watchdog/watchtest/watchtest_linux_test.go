package watchtest_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/watchdog"
	"github.com/hangwatch/hangwatch/watchdog/watchtest"
)

func run(t *testing.T, argv ...string) (output string, status int) {
	t.Parallel()
	cmd := exec.Command(argv[0], argv[1:]...)
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, err)
	t.Logf("%s", strings.ReplaceAll(string(out), "--- ", "- "))
	return string(out), cmd.ProcessState.ExitCode()
}

// summary returns the line after the report's headline.
func summary(t *testing.T, output string) string {
	match := regexp.MustCompile(`hangwatch: .*\n(.*)`).FindStringSubmatch(output)
	require.NotNil(t, match)
	return match[1]
}

func TestHangingTests(t *testing.T) {
	testprog.Tool(t, "gcc")
	binary := filepath.Join(t.TempDir(), "guarded.test")
	testprog.Run(t, "env", "CGO_ENABLED=1", "go", "test", "-c", "-vet=off", "-o", binary, "./testdata/guarded")
	tests := func(pattern string, flags ...string) []string {
		return append([]string{binary, "-test.timeout=1m", "-test.parallel=4", "-test.run=" + pattern}, flags...)
	}

	t.Run("C stack", func(t *testing.T) {
		out, status := run(t, tests("InC")...)
		assert.Equal(t, 2, status)
		assert.Regexp(t, `(?m)^--- FAIL: TestInC/sub \(.*\n    hangwatch: .* in TestInC/sub, ended at the 500ms limit`, out)
		assert.Contains(t, summary(t, out), "await_fence")
		assert.Contains(t, out, "guarded.synchronize")
		assert.NotContains(t, out, "internal/capture")
	})
	t.Run("parallel neighbours are not blamed", func(t *testing.T) {
		out, _ := run(t, tests("Beside")...)
		assert.Contains(t, out, "--- FAIL: TestBesideGuarded")
		assert.Contains(t, summary(t, out), "awaitReply")
	})
	t.Run("a parent leads to its subtest", func(t *testing.T) {
		out, _ := run(t, tests("Parent")...)
		assert.Contains(t, summary(t, out), "awaitReply")
	})
	t.Run("go test's log of opened files is no progress", func(t *testing.T) {
		out, _ := run(t, tests("LooksFor", "-test.testlogfile="+t.TempDir()+"/testlog.txt")...)
		assert.NotContains(t, summary(t, out), "still writing")
	})
	t.Run("json", func(t *testing.T) {
		out, _ := run(t, append([]string{"go", "tool", "test2json"}, tests("Beside", "-test.v=test2json")...)...)
		var failed, reported []string
		for line := range strings.Lines(out) {
			var event struct{ Action, Test, Output string }
			require.NoError(t, json.Unmarshal([]byte(line), &event))
			if event.Action == "fail" && event.Test != "" {
				failed = append(failed, event.Test)
			}
			if strings.Contains(event.Output, "hangwatch: ") {
				reported = append(reported, event.Test)
			}
		}
		assert.Equal(t, []string{"TestBesideGuarded"}, failed)
		assert.Equal(t, failed, reported)
	})
	t.Run("children are shown and ended", func(t *testing.T) {
		out, status := run(t, tests("Child")...)
		assert.Equal(t, 2, status)
		pid, err := strconv.Atoi(strings.Fields(out)[1])
		require.NoError(t, err)
		assert.Contains(t, summary(t, out), "pid "+strconv.Itoa(pid))
		stat, exists := procfile.ReadStat(pid)
		assert.True(t, !exists || stat.State == 'Z')
	})
	t.Run("a late finish still fails", func(t *testing.T) {
		out, status := run(t, tests("Late")...)
		assert.Equal(t, 2, status)
		assert.Contains(t, out, "hangwatch: slow in TestLate")
	})
	t.Run("neither a finished test nor a paused one fires", func(t *testing.T) {
		out, status := run(t, tests("Turn")...)
		assert.Zero(t, status)
		assert.Equal(t, "PASS\n", out)
	})
	t.Run("Run reports before the deadline", func(t *testing.T) {
		out, status := run(t, tests("TestRun", "-test.v", "-test.timeout=6s")...)
		assert.Equal(t, 1, status)
		assert.Regexp(t, `hangwatch: .* in TestRunHangs`, out)
		assert.Contains(t, out, "--- PASS: TestRunGoesOn")
		assert.NotContains(t, out, "not reached")
	})
}

func TestRunReturnsTheExitError(t *testing.T) {
	var exit *exec.ExitError
	require.ErrorAs(t, watchtest.Run(t, exec.Command("sh", "-c", "exit 3"), watchdog.Config{}), &exit)
	assert.Equal(t, 3, exit.ExitCode())
}

func BenchmarkGuard(b *testing.B) {
	for b.Loop() {
		watchtest.Guard(b, time.Hour)
	}
}
