package harness

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
)

func start(t *testing.T, argv ...string) (pid int, input io.Writer) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr, cmd.Env = &syscall.SysProcAttr{Setpgid: true}, []string{"PYTHONDONTWRITEBYTECODE=1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	return cmd.Process.Pid, input
}

func running(modules *module.Set, pid int) []Test {
	dir := procfile.Dir(pid)
	maps, _ := procfile.Read(dir + "/maps")
	mem, err := os.Open(dir + "/mem")
	if err != nil {
		return nil
	}
	defer mem.Close()
	space := modules.Space(dir, module.ParseMaps(maps), mem)
	defer space.Hold()()
	tests, _ := Running(space, memory.NewCache(mem), procfile.Cmdline(pid), procfile.Environ(pid))
	return tests
}

// await returns the process's only test, once that is as wanted.
func await(t *testing.T, pid int, wanted func(Test) bool) (test Test) {
	t.Helper()
	modules := moduletest.NewSet(t)
	testprog.Until(t, "the test runs", func() bool {
		tests := running(modules, pid)
		if len(tests) == 1 {
			test = tests[0]
		}
		return len(tests) == 1 && wanted(test)
	})
	return test
}

func TestGoogleTest(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/include/gtest/gtest.h"); err != nil {
		testprog.Missing(t, "GoogleTest is not installed")
	}
	pid, input := start(t, testprog.Build(t, "testdata/suite.cpp", "-O0", "-g0", "-lgtest", "-lgtest_main"), "--gtest_brief=1", "--gtest_repeat=2")
	runs := map[uint64]bool{0: true}
	for _, parameter := range []string{"0", "1", "0"} {
		test := await(t, pid, func(test Test) bool {
			return test.Name == "All/Rounds.HasANameThatIsNotShort/"+parameter && !runs[test.Run]
		})
		runs[test.Run] = true
		_, err := input.Write([]byte("."))
		require.NoError(t, err)
	}
}

func TestPytest(t *testing.T) {
	t.Parallel()
	if exec.Command("/usr/bin/python3", "-c", "import pytest").Run() != nil {
		testprog.Missing(t, "/usr/bin/python3 lacks pytest")
	}
	pid, _ := start(t, "/usr/bin/python3", "-m", "pytest", "-qq", "-pno:cacheprovider", "--rootdir=.", "testdata/quiet_cases.py")
	await(t, pid, func(test Test) bool { return test.Name == "testdata/quiet_cases.py::test_waits" })

	var child procpoll.Process
	testprog.Until(t, "its child sleeps", func() bool {
		tree := procpoll.Tree{Root: pid}.Take(nil).Processes
		child = tree[len(tree)-1]
		return child.PID != pid && len(child.Threads) == 1 && child.Threads[0].Syscall.Name == "clock_nanosleep"
	})
	assert.Empty(t, running(moduletest.NewSet(t), child.PID), "it has only inherited the variable")
}

func TestGo(t *testing.T) {
	t.Parallel()
	exe := filepath.Join(t.TempDir(), "quiet.test")
	testprog.Run(t, "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-o", exe, "testdata/quiet_test.go")
	pid, _ := start(t, exe, "-test.run=Paused|Outer")
	await(t, pid, func(test Test) bool { return test.Name == "TestOuter/inner" })

	pid, _ = start(t, exe, "-test.run=Spins")
	await(t, pid, func(test Test) bool { return test.Name == "TestSpins" })

	pid, _ = start(t, exe, "-test.run=Cleanup")
	await(t, pid, func(test Test) bool { return test.Name == "TestCleanup" })

	pid, _ = start(t, exe, "-test.run=Parallel", "-test.parallel=1")
	await(t, pid, func(test Test) bool { return strings.HasPrefix(test.Name, "TestParallel/") })
}

func TestGoogleTestThatEmbedsPython(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/include/gtest/gtest.h"); err != nil {
		testprog.Missing(t, "GoogleTest is not installed")
	}
	// The program's name is all that makes a module Python's.
	renamed := filepath.Join(testprog.Dir(t), "python_embed_test")
	testprog.Run(t, "cp", testprog.Build(t, "testdata/suite.cpp", "-O0", "-g0", "-lgtest", "-lgtest_main"), renamed)
	pid, _ := start(t, renamed, "--gtest_brief=1")
	await(t, pid, func(test Test) bool { return test.Name == "All/Rounds.HasANameThatIsNotShort/0" })
}
