package pytestwatch

import (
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
)

// failsWith checks that the case failed with its own report, which holds the words.
func (r result) failsWith(t *testing.T, name string, words ...string) {
	t.Helper()
	assert.Regexp(t, `hangwatch: [^\n]* in cases.py::(\w+::)?`+name+`, ended at the 1s limit`, r.failures[name])
	for _, word := range words {
		assert.Contains(t, r.failures[name], word, name)
	}
}

func TestHungChildFailsItsTest(t *testing.T) {
	r := newSession(t, "test_with_server test_child test_child_of_c test_orphan test_server_lives test_blames_server").run()
	for _, name := range []string{"test_with_server", "test_child", "test_child_of_c", "test_orphan", "test_blames_server"} {
		r.failsWith(t, name, "await_doorbell", "doorbell.c")
		assert.NotContains(t, r.failures[name], "internal-pytest")
		assert.NotContains(t, r.failures[name], "pytest_runtestloop")
	}
	assert.Equal(t, []string{"test_server_lives"}, r.passed)
	assert.Equal(t, exitTestsFailed, r.status)
	assert.Empty(t, r.stderr)
}

func TestHungPythonFailsItsTest(t *testing.T) {
	r := newSession(t, "test_python test_swallows test_hangs_again TestCase test_setup test_teardown test_passes").run()
	for _, name := range []string{"test_python", "test_swallows", "test_hangs_again", "test_unittest", "test_setup", "test_teardown"} {
		r.failsWith(t, name, "forever")
	}
	assert.Equal(t, []string{"test_passes"}, r.passed)
}

func TestStuckThreadDoesNotHoldUpTheExit(t *testing.T) {
	r := newSession(t, "test_leaves_thread", "--hangwatch-grace=200ms").run()
	r.failsWith(t, "test_leaves_thread", "forever")
	assert.Equal(t, exitTestsFailed, r.status)
}

func TestSummaryIsFlushedBeforeAForcedExit(t *testing.T) {
	s := newSession(t, "test_leaves_thread", "--hangwatch-grace=200ms")
	s.cmd.Args = slices.Replace(s.cmd.Args, 1, 3, "-c", "import pytest, sys; sys.exit(pytest.main())")
	assert.Contains(t, s.run().stdout, "= 1 failed")
}

func TestCallersOwnThreadIsWaitedFor(t *testing.T) {
	s := newSession(t, "test_python", "--hangwatch-grace=100ms")
	s.write("run.py", `import pytest, threading
def outlive():
    threading.main_thread().join()
    print("others:", [t.name for t in threading.enumerate() if t.daemon])
threading.Thread(target=outlive).start()
pytest.main()
`)
	s.cmd.Args = slices.Replace(s.cmd.Args, 1, 3, "run.py")
	r := s.run()
	assert.Zero(t, r.status)
	assert.Contains(t, r.stdout, "others: []", "no thread stands by to end the program")
}

func TestOddTestKeepsItsResultOverARestart(t *testing.T) {
	r := newSession(t, "test_patches_getpid test_gil", shortGrace).run()
	assert.Contains(t, r.failures["test_patches_getpid"], "with another pid")
	r.failsWith(t, "test_gil", "await_doorbell")
}

func TestLostWatcherFailsNoTest(t *testing.T) {
	r := newSession(t, "test_closes_descriptors", "-Werror:hangwatch").run()
	assert.Equal(t, []string{"test_closes_descriptors"}, r.passed)
	assert.Contains(t, r.stderr, "watcher has gone")
}

func TestFirstProcessOfAContainerGoesOn(t *testing.T) {
	s := newSession(t, "test_gil test_passes", shortGrace)
	unshare := []string{testprog.Tool(t, "unshare"), "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"}
	if exec.Command(unshare[0], append(unshare[1:], "true")...).Run() != nil {
		testprog.Missing(t, "pid namespaces are not allowed")
	}
	s.cmd.Path, s.cmd.Args = unshare[0], append(unshare, s.cmd.Args...)
	r := s.run()
	assert.Equal(t, exitTestsFailed, r.status)
	r.failsWith(t, "test_gil", "await_doorbell")
	assert.Equal(t, []string{"test_passes"}, r.passed)
}

func TestXdistCarriesTheReport(t *testing.T) {
	s := newSession(t, "test_makes_a_mess test_child test_passes", "-n", "1", shortGrace, "-ojunit_logging=all")
	r := s.run()
	r.keepsWhatItSaid(t, "test_makes_a_mess")
	r.failsWith(t, "test_child", "await_doorbell")
	assert.NotContains(t, r.stdout, "crashed while running")
	assert.Equal(t, []string{"test_passes"}, r.passed)
	litter, _ := filepath.Glob(s.dir + "/pytest-hangwatch-*")
	assert.Empty(t, litter)
}

func TestCloseCallNeverFailsTheNextTest(t *testing.T) {
	r := newSession(t, "test_race").run()
	assert.Equal(t, 12, len(r.passed)+len(r.failures))
	for name, text := range r.failures {
		assert.Contains(t, name, "close")
		assert.Contains(t, text, "in cases.py::"+name)
	}
}

func TestServesPytestTimeout(t *testing.T) {
	r := newSession(t, "test_unmarked test_their_marker", "--timeout=1").run()
	r.failsWith(t, "test_unmarked", "forever", "Timeout")
	r.failsWith(t, "test_their_marker", "await_doorbell", "Timeout")
}

func TestLeavesPytestTimeoutAloneWithoutTheBinary(t *testing.T) {
	r := newSession(t, "test_unmarked", "--timeout=0.2").setenv("HANGWATCH_BIN=/no/such/file").run()
	assert.Contains(t, r.failures["test_unmarked"], "Timeout")
}

func TestIniLimitAndReportFiles(t *testing.T) {
	s := newSession(t, "test_unmarked")
	s.write("pytest.ini", "[pytest]\nhangwatch_timeout = 1\nhangwatch_reports = hangs\n")
	r := s.setenv("GITHUB_ACTIONS=true", "GITHUB_WORKSPACE="+s.dir, "HANGWATCH_BIN=", "PATH="+filepath.Dir(testprog.Hangwatch(t))).run()
	r.failsWith(t, "test_unmarked")
	assert.Regexp(t, `(?m)^::error .*file=cases\.py`, r.stderr)
	files, _ := filepath.Glob(s.dir + "/hangs/cases-py-test_unmarked.*.json")
	require.Len(t, files, 1)
	text, err := os.ReadFile(files[0])
	require.NoError(t, err)
	assert.Regexp(t, `"outcome": ?"timeout"`, string(text))
}

func TestMarkersOverrideTheLimit(t *testing.T) {
	r := newSession(t, "test_exempt test_sees_no_watcher", "--hangwatch-timeout=50ms").run()
	assert.Equal(t, []string{"test_exempt", "test_sees_no_watcher"}, r.passed)
	assert.Empty(t, r.stderr)
}

func TestInertWithoutALimit(t *testing.T) {
	assert.Equal(t, []string{"test_inert"}, newSession(t, "test_inert").run().passed)
}

func TestUsageErrors(t *testing.T) {
	const exitUsage = 4
	for name, c := range map[string]struct{ arg, binary, cause string }{
		"duration":  {"--hangwatch-timeout=soon", "true", "'soon' is not a duration"},
		"nan":       {"--hangwatch-timeout=nan", "true", "'nan' is not a duration"},
		"no binary": {"--hangwatch-timeout=1", "/no/such/file", "HANGWATCH_BIN names /no/such/file"},
		"marker":    {"-q", "/no/such/file", "HANGWATCH_BIN names /no/such/file"},
		"impostor":  {"--hangwatch-timeout=1", "true", "did not start as hangwatch's watcher"},
		"reports":   {"--hangwatch-reports=cases.py/below", "true", "--hangwatch-reports: "},
	} {
		t.Run(name, func(t *testing.T) {
			r := newSession(t, "test_python", c.arg).setenv("HANGWATCH_BIN=" + c.binary).run()
			assert.Equal(t, exitUsage, r.status)
			assert.Contains(t, r.stderr, c.cause)
		})
	}
}

func TestWatcherEndsQuietlyWithPytest(t *testing.T) {
	for name, status := range map[string]int{"test_ctrl_c": 2, "test_dies": -1} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, name)
			// A test run in the background inherits an ignored SIGINT.
			s.write("conftest.py", "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n")
			r := s.run()
			assert.Equal(t, status, r.status)
			assert.Empty(t, r.stderr)
		})
	}
}

func TestDebuggerSuspendsTheLimit(t *testing.T) {
	s := newSession(t, "test_breakpoint test_bare_pdb test_post_mortem", "--pdb", "-s")
	keys, keyboard, err := os.Pipe()
	require.NoError(t, err)
	defer keys.Close()
	defer keyboard.Close()
	person := &typist{keyboard: keyboard}
	s.cmd.Stdin, s.cmd.Stdout = keys, person
	r := s.run()
	assert.Equal(t, 3, person.answered)
	assert.Equal(t, []string{"test_breakpoint", "test_bare_pdb"}, r.passed)
	assert.NotContains(t, string(person.screen)+r.stderr, "hangwatch: ")
}

// .ci/install-test tries the wheels that hold the command too.
func TestInstalledFromAWheel(t *testing.T) {
	s := newSession(t, "test_installed test_child")
	const debian = "/usr/bin/python3"
	if exec.Command(debian, "-c", "import setuptools, build, pip, pytest, venv, wheel").Run() != nil {
		testprog.Missing(t, debian+" lacks build, pip, pytest, setuptools, venv or wheel")
	}
	source, venv := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(source, os.DirFS("../../../python")))
	_ = os.Remove(source + "/LICENSE") // a link to what was not copied
	testprog.Run(t, debian, "-m", "build", "--wheel", "--no-isolation", "--outdir", venv, source)
	wheels, _ := filepath.Glob(venv + "/pytest_hangwatch-*.whl")
	require.Len(t, wheels, 1)
	testprog.Run(t, debian, "-m", "venv", "--system-site-packages", "--without-pip", venv)
	installed := venv + "/bin/python"
	testprog.Run(t, installed, "-m", "pip", "install", "--no-index", "--no-deps", "--ignore-installed", wheels[0])

	both := exec.Command(installed, "-m", "pytest", "-p", "pytest_hangwatch", "--hangwatch-timeout=60", "cases.py::test_passes")
	both.Dir, both.Env, both.SysProcAttr = s.dir, s.cmd.Env, &syscall.SysProcAttr{Setsid: true}
	out, err := both.CombinedOutput()
	require.NoError(t, err, "%s", out)

	s.cmd.Path = installed
	s.cmd.Args = append([]string{installed}, strings.Fields("-m pytest --junitxml=junit.xml cases.py::test_installed cases.py::test_child")...)
	r := s.setenv("PYTHONPATH=").run()
	r.failsWith(t, "test_child", "await_doorbell")
	assert.Equal(t, []string{"test_installed"}, r.passed)
}
