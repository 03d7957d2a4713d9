package pytestwatch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shortGrace is for sessions whose only hangs are native, so that no answer is awaited.
const shortGrace = "--hangwatch-grace=1s"

// keepsWhatItSaid checks the failure of test_makes_a_mess.
func (r result) keepsWhatItSaid(t *testing.T, name string) {
	t.Helper()
	r.failsWith(t, name, "await_doorbell")
	for _, words := range []string{"<failure", "said on stdout", "said on stderr", "said in the log"} {
		assert.Contains(t, r.cases[name], words)
	}
	assert.GreaterOrEqual(t, r.seconds[name], 1.0)
}

func TestSessionGoesOnAfterANativeHang(t *testing.T) {
	s := newSession(t, "test_fails test_skipped test_makes_a_mess test_finds_no_mess test_native_teardown test_passes", shortGrace, "-ojunit_logging=all")
	r := s.run()
	r.keepsWhatItSaid(t, "test_makes_a_mess")
	r.failsWith(t, "test_native_teardown", "await_doorbell")
	assert.Contains(t, r.cases["test_fails"], "said before failing")
	assert.Contains(t, r.cases["test_skipped"], "no GPU")
	assert.Contains(t, r.stdout, "ValueError: an earlier failure")
	assert.Regexp(t, "2 failed, 3 passed, 1 skipped, .*1 error", r.stdout)
	assert.Contains(t, r.stdout, "UserWarning: an earlier warning")
	assert.GreaterOrEqual(t, r.total, r.seconds["test_makes_a_mess"]+r.seconds["test_native_teardown"])
	assert.Equal(t, exitTestsFailed, r.status)
	litter, _ := filepath.Glob(s.dir + "/pytest-hangwatch-*")
	assert.Empty(t, litter)
}

func TestStubbornTestStopsASessionThatFailsFast(t *testing.T) {
	r := newSession(t, "test_stubborn test_passes", "-x").run()
	r.failsWith(t, "test_stubborn", "each time that it was interrupted")
	assert.Empty(t, r.passed)
	assert.Equal(t, exitTestsFailed, r.status)
}

func TestChangingIdsDoNotRestartForEver(t *testing.T) {
	s := newSession(t, "", "test_ids.py", shortGrace)
	s.write("test_ids.py", "import os, pytest, cases\n@cases.short\n@pytest.mark.parametrize('id', [os.urandom(8).hex()])\ndef test_it(id): cases.hold_gil()\n")
	r := s.run()
	assert.Len(t, r.failures, 1)
	assert.Contains(t, r.stdout, "not those from before it")
}

func TestSessionInsideAProgram(t *testing.T) {
	for plugins, restarts := range map[string]bool{"None": true, "[object()]": false} {
		t.Run(plugins, func(t *testing.T) {
			s := newSession(t, "test_gil test_passes", shortGrace)
			s.write("run.py", "import pytest, sys\nsys.exit(pytest.main(sys.argv[1:], "+plugins+"))\n")
			s.cmd.Args = slices.Replace(s.cmd.Args, 1, 3, "run.py")
			r := s.run()
			assert.NotZero(t, r.status)
			assert.Contains(t, r.stderr, "await_doorbell")
			assert.Equal(t, restarts, slices.Contains(r.passed, "test_passes"))
		})
	}
}

func TestSessionTimeout(t *testing.T) {
	for name, c := range map[string]struct{ file, text, where string }{
		"conftest": {"conftest.py", "import cases\ncases.hurry()\ncases.forever()\n", "pytest's start"},
		"import":   {"test_it.py", "import cases\ncases.hurry()\ncases.forever()\n", "test_it.py"},
		"native":   {"test_it.py", "import cases\ncases.hurry()\ncases.hold_gil()\n", "test_it.py"},
		"exit":     {"conftest.py", "from cases import pytest_sessionfinish\n", "pytest's exit"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, "", "--hangwatch-session-timeout=1h", shortGrace)
			s.write(c.file, c.text)
			r := s.run()
			assert.Contains(t, r.stdout+r.stderr, " in "+c.where+", ended at the 1h0m0s limit")
			assert.Regexp(t, "forever|await_doorbell", r.stdout+r.stderr)
			assert.Positive(t, r.status)
			assert.Equal(t, c.where == "test_it.py", len(r.failures) == 1)
		})
	}
}

func TestWorkerHangsInCollection(t *testing.T) {
	s := newSession(t, "test_passes", "test_it.py", "-n", "1", "--hangwatch-session-timeout=1h", shortGrace)
	s.write("test_it.py", "import cases\ncases.hurry()\ncases.hold_gil()\n")
	r := s.run()
	assert.Contains(t, r.failures["test_it"], "await_doorbell")
	assert.Equal(t, []string{"test_passes"}, r.passed)
	assert.Equal(t, exitTestsFailed, r.status)
}

func TestSessionTimeoutLeavesTestsAndCallersAlone(t *testing.T) {
	s := newSession(t, "test_exempt", "--hangwatch-session-timeout=1h")
	s.write("run.py", "import pytest, sys, os\nstatus = pytest.main(sys.argv[1:])\nassert 'HANGWATCH_PYTEST' not in os.environ\nsys.exit(status)\n")
	s.cmd.Args = slices.Replace(s.cmd.Args, 1, 3, "run.py")
	r := s.run()
	assert.Zero(t, r.status)
	assert.Empty(t, r.stderr)
}

func TestPrintedGPUFault(t *testing.T) {
	r := newSession(t, "test_prints_a_gpu_fault").run()
	r.failsWith(t, "test_prints_a_gpu_fault", "gpu-fault")
}

func TestForked(t *testing.T) {
	r := newSession(t, "test_python test_makes_a_mess test_passes", "--forked", "-ojunit_logging=all").withPlugins().run()
	r.failsWith(t, "test_python", "forever")
	r.keepsWhatItSaid(t, "test_makes_a_mess")
	assert.Equal(t, []string{"test_passes"}, r.passed)
}

func TestSubtestsAndReruns(t *testing.T) {
	r := newSession(t, "test_subtests SubTestCase test_hangs_once").withPlugins().run()
	r.failsWith(t, "test_subtests", "forever")
	r.failsWith(t, "test_unittest_subtests", "forever")
	assert.Regexp(t, "2 failed, 1 passed, .*1 rerun", r.stdout)
	assert.Empty(t, r.stderr)
}

func TestNativeHangIsRerun(t *testing.T) {
	s := newSession(t, "test_logs test_native_once test_native_always test_native_not_rerun test_passes", shortGrace, "--log-file=log")
	r := s.withPlugins().run()
	r.failsWith(t, "test_native_always", "await_doorbell")
	r.failsWith(t, "test_native_not_rerun", "await_doorbell")
	assert.Regexp(t, "2 failed, 3 passed, .*2 rerun", r.stdout)
	assert.Contains(t, r.stdout, "said each time")
	assert.GreaterOrEqual(t, r.total, 8.0)
	log, err := os.ReadFile(s.dir + "/log")
	require.NoError(t, err)
	assert.Contains(t, string(log), "said before any hang")
}

func TestLongIdsThatStartAlike(t *testing.T) {
	r := newSession(t, "test_long_id", shortGrace).run()
	assert.Len(t, r.passed, 1)
	assert.Contains(t, r.failures["test_long_id["+strings.Repeat("x", 2000)+"second]"], "await_doorbell")
}

func TestXdistRunsAHungTestOnce(t *testing.T) {
	for _, mode := range []string{"loadfile", "loadgroup"} {
		t.Run(mode, func(t *testing.T) {
			r := newSession(t, "test_logs test_gil test_skipped test_passes", "-n", "1", "--dist", mode, shortGrace).run()
			r.failsWith(t, "test_gil", "await_doorbell")
			assert.Contains(t, r.stdout, "1 failed, 2 passed, 1 skipped")
		})
	}
}

func TestLocalsWithoutSecrets(t *testing.T) {
	s := newSession(t, "test_knows_secrets", "--hangwatch-locals", "--hangwatch-reports=.")
	r := s.setenv("API_TOKEN=correct-horse-battery").run()
	r.failsWith(t, "test_knows_secrets", "'shard-7'", "[redacted]")
	files, _ := filepath.Glob(s.dir + "/cases-py-*")
	require.Len(t, files, 2)
	texts := r.failures["test_knows_secrets"]
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		texts += string(text)
	}
	assert.NotRegexp(t, "correct-horse|masked-1234", texts)
}

func TestGPUDump(t *testing.T) {
	s := newSession(t, "test_swallowed_gpu_fault test_stuck_kernel test_passes", "--hangwatch-gpu-dump")
	recorded, err := filepath.Abs("../../gpu/cudadump/testdata")
	require.NoError(t, err)
	r := s.setenv("FAULT_DUMP="+recorded+"/gather.core.gz", "HANG_DUMP="+recorded+"/straggler.core.gz").run()
	assert.Contains(t, r.failures["test_swallowed_gpu_fault"], "kernel gather faulted in fetch (scenes.cu:37)")
	r.failsWith(t, "test_stuck_kernel", "reduce_tiles<int>", "await_ticket (scenes.cu:19)", "has ended the session's CUDA context")
	assert.Equal(t, []string{"test_passes"}, r.passed)
	litter, err := filepath.Glob(s.dir + "/hangwatch-gpu-dump-*")
	require.NoError(t, err)
	assert.Empty(t, litter)
}
