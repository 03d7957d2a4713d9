package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

func needFile(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); err != nil {
		testprog.Missing(t, path+" is not installed")
	}
}

func TestGoogleTest(t *testing.T) {
	t.Parallel()
	needFile(t, "/usr/include/gtest/gtest.h")
	suite := testprog.Shared(t, "testdata/gtest_suite.cpp", "-O0", "-g0", "-lgtest", "-lgtest_main")
	j := finish(t, 124, "hangwatch --test-timeout 1s --json r "+suite)
	assert.Equal(t, "Ring.Stalls", j.report("r").Test)
	assert.Contains(t, j.headline(), "Ring.Stalls")
}

func TestQuietGoogleTest(t *testing.T) {
	t.Parallel()
	needFile(t, "/usr/include/gtest/gtest.h")
	suite := testprog.Shared(t, "testdata/gtest_suite.cpp", "-O0", "-g0", "-lgtest", "-lgtest_main")
	for _, output := range []string{">log 2>&1", "2>&1 | cat >log"} {
		j := newJob(t, "hangwatch --test-timeout 1s --json r "+suite+" --gtest_brief=1 "+output+"; true").start().ends(0)
		assert.Equal(t, "Ring.Stalls", j.report("r").Test)
		assert.NotContains(t, j.read("log"), "no test has been recognized")
	}
}

func TestTestWhoseEndIsInABufferIsSpared(t *testing.T) {
	t.Parallel()
	// The first line is flushed only once the second is in the buffer.
	script := `print "[       OK ] A.B (0 ms)\n"; syswrite STDOUT, "[ RUN      ] A.B\n"; sleep 2`
	assert.Empty(t, finish(t, 0, "hangwatch --test-timeout 0.5s "+testprog.Tool(t, "perl")+" -e '"+script+"'").read("stderr"))
}

func TestLimitThatNeverAppliedIsToldOnce(t *testing.T) {
	t.Parallel()
	assert.Equal(t, 1, strings.Count(finish(t, 0, "hangwatch --test-timeout 0.2s sleep 1").read("stderr"), "--test-timeout"))
}

func TestCatch2(t *testing.T) {
	t.Parallel()
	needFile(t, "/usr/include/catch2/catch.hpp")
	suite := testprog.Build(t, "testdata/catch_suite.cpp", "-O0", "-g0", "-lCatch2WithMain")
	assert.Equal(t, "ring stalls", finish(t, 124, "hangwatch $SOON --json r "+suite+" --reporter xml").report("r").Test)
}

func TestPytestVerbose(t *testing.T) {
	t.Parallel()
	cases, err := filepath.Abs("testdata/ring_cases.py")
	require.NoError(t, err)
	j := finish(t, 124, "cp "+cases+" .; hangwatch $SOON --json r "+testprog.Tool(t, "pytest")+" -v ring_cases.py", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
	assert.Equal(t, "ring_cases.py::test_stalls", j.report("r").Test)
}

func TestAroundCTest(t *testing.T) {
	t.Parallel()
	j := newJob(t, "hangwatch --test-timeout 1s --json r "+testprog.Tool(t, "ctest"))
	j.write("CTestTestfile.cmake", "add_test(stalls subject nap)\n").start().ends(124)
	assert.Equal(t, "stalls", j.report("r").Test)
	assert.Empty(t, j.living())
}

func TestAsCTestsLauncher(t *testing.T) {
	t.Parallel()
	j := newJob(t, testprog.Tool(t, "ctest")+" --output-on-failure")
	j.write("CTestTestfile.cmake", "add_test(stalls hangwatch --test-timeout 200ms -- subject nap)\nadd_test(passes hangwatch -- true)\n")
	assert.Regexp(t, `(?s)stalls.*Failed.*hangwatch: .*nap.*passes.*Passed`, j.start().ends(8).read("stdout"))
}

// mpiJob returns a program and the words that run a command with only a
// loopback interface, since mpiexec listens on every one.
func mpiJob(t *testing.T) (program, isolated string) {
	t.Helper()
	testprog.Tool(t, "mpiexec.mpich")
	isolated = unshare(t, "--net") + `sh -c '` + testprog.Tool(t, "ip") + ` link set lo up && exec "$@"' - `
	return testprog.BuildWith(t, "mpicc.mpich", "testdata/straggler.c"), isolated
}

func TestAroundMPIExec(t *testing.T) {
	t.Parallel()
	program, isolated := mpiJob(t)
	j := finish(t, 124, isolated+"hangwatch --test-timeout 1s --json r mpiexec.mpich -n 3 "+program)
	assert.Equal(t, []int{1}, blamedRanks(j.report("r")))
	assert.Contains(t, j.read("stderr"), "rank 1")
	assert.Empty(t, j.living())
}

func TestEveryRankReportsWhenOneTimesOut(t *testing.T) {
	t.Parallel()
	program, isolated := mpiJob(t)
	// Only rank 1 announces a test, so the others have no limit.
	j := finish(t, 0, isolated+"mpiexec.mpich -n 3 hangwatch $SOON --json r%r "+program+"; true")
	testprog.Until(t, "nothing is left", func() bool { return len(j.living()) == 0 })
	assert.Contains(t, functions(j.report("r1")), "dawdle")
	for _, name := range []string{"r0", "r2"} {
		assert.Contains(t, functions(j.report(name)), "main", name)
	}
	assert.Equal(t, []int{1}, blamedRanks(finish(t, 0, "hangwatch show --json merged "+j.dir+"/r?").report("merged")))
}
