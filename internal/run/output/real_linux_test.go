package output

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

type streamWriter struct{ *Stream }

func (w streamWriter) Write(p []byte) (int, error) {
	w.Scan(p, time.Now())
	return len(p), nil
}

// expectHeld runs a harness, one of whose tests waits until the file $RELEASE exists.
// That test must be named while it waits, and none once the harness has ended.
func expectHeld(t *testing.T, name, dir string, argv ...string) {
	t.Helper()
	release := filepath.Join(t.TempDir(), "release")
	s := NewScanner(time.Now())
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "RELEASE="+release, "PYTHONDONTWRITEBYTECODE=1")
	cmd.Stdout, cmd.Stderr = streamWriter{s.Stream()}, streamWriter{s.Stream()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())

	patience := time.After(testprog.Patience)
	for testOf(s) != name {
		select {
		case <-s.TestStarted():
		case <-patience:
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
			t.Fatalf("%v: the running test is %q after %q", argv, testOf(s), tailOf(s))
		}
	}
	require.NoError(t, os.WriteFile(release, nil, 0o666))
	require.NoError(t, cmd.Wait(), tailOf(s))
	assert.Empty(t, testOf(s), tailOf(s))
}

func TestRealGoogleTest(t *testing.T) {
	t.Parallel()
	needFile(t, "/usr/include/gtest/gtest.h")
	exe := testprog.Build(t, "testdata/googletest.cpp", "-O0", "-g0", "-lgtest", "-lgtest_main")
	expectHeld(t, "Queue.Waits", "", exe)
	expectHeld(t, "Queue.Waits", "", exe, "--gtest_color=yes")
}

func TestRealCatch2(t *testing.T) {
	t.Parallel()
	needFile(t, "/usr/include/catch2/catch.hpp")
	exe := testprog.Build(t, "testdata/catch2.cpp", "-O0", "-g0", "-lCatch2WithMain")
	expectHeld(t, "queue <waits>", "", exe, "--reporter", "xml")
	if testprog.All() { // this reporter needs all of Catch2 compiled
		exe = testprog.Build(t, "testdata/catch2.cpp", "-O0", "-g0", "-DTEAMCITY")
		expectHeld(t, "queue <waits>", "", exe, "--reporter", "teamcity")
	}
}

func TestRealCTest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "CTestTestfile.cmake"), []byte(`
add_test(first echo "[ RUN      ] Inner.Test")
add_test(waits sh -c "until test -e $RELEASE; do sleep 0.01; done")
add_test(last true)
`), 0o666))
	for _, flag := range []string{"--output-on-failure", "-j3", "-V"} {
		expectHeld(t, "waits", dir, testprog.Tool(t, "ctest"), flag)
	}
}

func TestRealPytest(t *testing.T) {
	t.Parallel()
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import xdist").Run() != nil {
		testprog.Missing(t, "pytest-xdist is not installed")
	}
	for _, flag := range []string{"--color=yes", "-s", "-n2"} {
		expectHeld(t, "queue_cases.py::test_waits[a b]", "testdata",
			python, "-m", "pytest", "-v", "-p", "no:cacheprovider", "--rootdir=.", flag, "queue_cases.py")
	}
}

func TestRealGoTest(t *testing.T) {
	t.Parallel()
	exe := filepath.Join(t.TempDir(), "queue.test")
	testprog.Run(t, "go", "test", "-c", "-vet=off", "-o", exe, "testdata/queue_test.go")
	expectHeld(t, "TestQueue/waits", "", exe, "-test.v")
	expectHeld(t, "TestQueue/waits", "", exe, "-test.v=test2json")
	expectHeld(t, "TestQueue/waits", "", testprog.Tool(t, "go"), "test", "-json", "-vet=off", "-count=1", "testdata/queue_test.go")
}

func needFile(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		testprog.Missing(t, path+" is not installed")
	}
}
