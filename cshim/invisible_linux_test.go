package cshim_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

func TestHandlersAndSignalStacksAreHidden(t *testing.T) {
	t.Parallel()
	require.Contains(t, wrapped(t, "cat", "/proc/self/maps").stdout, "hangwatch-shim-")
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		t.Run(compiler, func(t *testing.T) { assertInvisible(t, testprog.BuildWith(t, compiler, "testdata/observe.c")) })
	}
}

// Before glibc 2.34, dlsym and threads are in libraries that a program may not load.
func TestOldGlibc(t *testing.T) {
	t.Parallel()
	sysroots := filepath.SplitList(os.Getenv("HANGWATCH_TEST_SYSROOTS"))
	if len(sysroots) == 0 {
		testprog.Missing(t, "HANGWATCH_TEST_SYSROOTS names no root folder of an old glibc")
	}
	for _, root := range sysroots {
		lib := filepath.Join(root, "lib64")
		loaders, _ := filepath.Glob(filepath.Join(lib, "ld-linux-*"))
		require.Len(t, loaders, 1, root)
		build := func(source string, flags ...string) string {
			return testprog.Build(t, source, append(flags, "--sysroot="+root, "-B"+root+"/usr/lib64", "-L"+root+"/usr/lib64",
				"-Wl,--as-needed,--disable-new-dtags,--dynamic-linker="+loaders[0]+",-rpath="+lib)...)
		}
		assertInvisible(t, build("testdata/observe.c", "-DNO_THREADS", "-nodefaultlibs", "-lc"))
		assertInvisible(t, build("testdata/observe.c"))
		assertInvisible(t, build("testdata/observe.c", "-Wl,--no-as-needed", "-ldl"))
		_, r := reported(t, "", build("testdata/crash.c"), "segv")
		require.Len(t, r.Processes, 1)
		assert.Contains(t, functions(r.Processes[0].Threads[0]), "write_nowhere")
	}
}

func TestShells(t *testing.T) {
	t.Parallel()
	const script = `trap; trap 'echo rang' ALRM; kill -ALRM $$; trap '' ALRM; sh -c 'kill -ALRM $$; echo ignored'; trap - ALRM
		exec 2>/dev/null
		for signal in ALRM SEGV ABRT 16; do sh -c "kill -$signal \$\$"; echo $?; done
		ls /proc/self/fd`
	for _, shell := range []string{"bash", "dash"} {
		t.Run(shell, func(t *testing.T) { assertInvisible(t, testprog.Tool(t, shell), "-c", script) })
	}
}

func TestChildThatChangesUser(t *testing.T) {
	t.Parallel()
	argv := []string{testprog.Build(t, "testdata/observe.c")}
	if os.Geteuid() == 0 {
		argv = append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, argv...)
	}
	assertInvisible(t, argv...)
}

func TestHandlerSavedBehindTheShimsBack(t *testing.T) {
	t.Parallel()
	const script = `
import ctypes, os, signal
libc = ctypes.CDLL("libc.so.6")
libc.signal.restype = ctypes.c_void_p
saved = libc.signal(signal.SIGALRM, ctypes.c_void_p(1))
libc.signal(signal.SIGALRM, ctypes.c_void_p(saved))
os.kill(os.getpid(), signal.SIGALRM)`
	assert.Equal(t, run(t, "/usr/bin/python3", "-c", script), wrapped(t, "/usr/bin/python3", "-c", script))
}

func TestGoPrograms(t *testing.T) {
	type build struct{ name, cgo, flag string }
	for _, c := range testprog.Sweep(1, []build{ // each of the rest compiles the standard library anew
		{"static", "0", "-buildmode=exe"},
		{"loader without libc", "0", "-buildmode=pie"},
		{"race detector", "1", "-race"},
	}...) {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("CGO_ENABLED", c.cgo)
			t.Setenv("GORACE", "atexit_sleep_ms=0")
			assertInvisible(t, testprog.Build(t, "testdata/recover.go", c.flag))
		})
	}
}

func TestDeathTests(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/include/gtest/gtest.h"); err != nil {
		testprog.Missing(t, "GoogleTest is not installed")
	}
	exe := testprog.Build(t, "testdata/death.cpp", "-O0", "-g0", "-lgtest_main", "-lgtest")
	for _, style := range []string{"fast", "threadsafe"} {
		assertInvisible(t, exe, "--gtest_print_time=0", "--gtest_death_test_style="+style)
	}
	assert.Empty(t, wrapped(t, "sh", "-c", exe+"; exit 1").stderr, "the expected crashes explain no failure")
}

func TestSanitizers(t *testing.T) {
	t.Parallel()
	asan := testprog.Build(t, "testdata/faulty.c", "-fsanitize=address")
	tsan := testprog.Build(t, "testdata/faulty.c", "-fsanitize=thread")
	runtime := strings.TrimSpace(testprog.Run(t, "gcc", "-print-file-name=libasan.so"))
	// Naming the frames would take a second for each finding.
	quick := []string{"env", "ASAN_OPTIONS=symbolize=0", "TSAN_OPTIONS=symbolize=0"}
	for name, c := range map[string]struct {
		outside, inside []string // what stands before hangwatch, and after it
		bug, finding    string
	}{
		"address":          {nil, []string{asan}, "overrun", "heap-buffer-overflow"},
		"address, fault":   {quick, []string{asan}, "segv", "AddressSanitizer: SEGV"},
		"options replaced": {nil, []string{"env", "ASAN_OPTIONS=exitcode=7:symbolize=0", asan}, "overrun", "heap-buffer-overflow"},
		"preloaded":        {append(quick, "LD_PRELOAD="+runtime), []string{asan}, "overrun", "heap-buffer-overflow"},
		"thread":           {quick, []string{tsan}, "race", "data race"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, bug := range []string{"none", c.bug} {
				bare := run(t, slices.Concat(c.outside, c.inside, []string{bug})...)
				end := run(t, slices.Concat(c.outside, []string{testprog.Hangwatch(t), "--"}, c.inside, []string{bug})...)
				assert.Equal(t, bare.status, end.status)
				assert.Equal(t, bare.stdout, end.stdout)
				assert.Equal(t, bug != "none", strings.Contains(end.stderr, c.finding), end.stderr)
				assert.NotContains(t, end.stderr, "hangwatch")
			}
		})
	}
}

func TestLaunchersDoNotCarryTheShim(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile("../internal/system/rank/rank.go")
	require.NoError(t, err)
	_, cases, _ := strings.Cut(string(source), "switch name {")
	cases, _, _ = strings.Cut(cases, "return true")
	launchers := append(regexp.MustCompile(`\w+`).FindAllString(cases, -1)[1:], "ssh", "mpiexec.hydra")
	require.Contains(t, launchers, "srun")

	path, err := shim.Install()
	require.NoError(t, err)
	// Each launcher is a shell under another name, started by a program that has the shim.
	passedOn := func(name, preload string) string {
		script := filepath.Join(t.TempDir(), name)
		require.NoError(t, os.Symlink(testprog.Tool(t, "sh"), script))
		return wrapped(t, "env", "LD_PRELOAD="+preload, "LAST=kept", script, "-c", `echo "${LD_PRELOAD-unset} $LAST"`).stdout
	}
	for _, name := range launchers {
		assert.Equal(t, "unset kept\n", passedOn(name, path), name)
	}
	assert.Equal(t, "libm.so.6 kept\n", passedOn("srun", "libm.so.6:"+path))
	assert.Equal(t, "libm.so.6 libc.so.6 kept\n", passedOn("srun", "libm.so.6 "+path+":libc.so.6"))
	assert.Equal(t, path+" kept\n", passedOn("srunner", path))
}
