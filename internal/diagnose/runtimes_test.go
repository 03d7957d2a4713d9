//go:build linux

package diagnose_test

import (
	"path/filepath"
	"testing"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestCppPrimitives(t *testing.T) {
	t.Parallel()
	hangs := []hang{
		{"task", report.Blocked, "", "read_device", "waits for the result of the future", 1},
		{"nested-tasks", report.Blocked, "", "split_task split_task", "each inside a task", 1},
		{"promise", report.Blocked, "", "read_device", "waits for the result of the future", 1},
		{"dropped-promise", report.Blocked, "", "await_dropped", "should set the result", 1},
		{"latch", report.Blocked, "", "read_device", "waits on the latch", 1},
		{"short-latch", report.Blocked, "", "await_short_latch", "never reached zero", 1},
		{"semaphore", report.Blocked, "", "read_device", "waits on the semaphore", 1},
		{"barrier", report.Blocked, "", "read_device", "waits at the barrier", 3},
		{"shared-mutex", report.Blocked, "", "scan_table", "table", 1},
		{"lost-signal", report.Blocked, "", "await_service", "", 1},
		{"other-condition", report.Blocked, "", "await_service", "", 1},
		{"stuck-signaller", report.Blocked, "", "read_device", "whose code would end this wait", 1},
		{"upgrade", report.Deadlock, report.Likely, "upgrade", "holds it already", 1},
		{"once-twice", report.Deadlock, report.Likely, "retry_connect", "begun by itself", 1},
	}
	// Each build takes seconds.
	for _, build := range testprog.Sweep(1, "libstdc++", "unoptimized", "libc++") {
		t.Run(build, func(t *testing.T) {
			const source = "testdata/primitives.cpp"
			switch build {
			case "libstdc++":
				guard := hang{"guard-twice", report.Deadlock, report.Likely, "load_plugin", "begun by itself", 1} // libc++ aborts instead
				checkHangs(t, []string{testprog.Build(t, source, "-std=c++20")}, append([]hang{guard}, hangs...))
			case "unoptimized":
				checkHangs(t, []string{testprog.Build(t, source, "-std=c++20", "-O0")}, hangs)
			case "libc++":
				needs(t, "libc++", "/usr/lib/llvm-*/lib/libc++.so")
				checkHangs(t, []string{testprog.BuildWith(t, "clang++", source, "-std=c++20", "-stdlib=libc++")}, hangs)
			}
		})
	}
}

func TestOpenMP(t *testing.T) {
	t.Parallel()
	const team = 4 // whose members may spin as they wait
	hangs := []hang{
		{"sleeper", report.Blocked, "", "read_device", "waits at an OpenMP barrier", team},
		{"spinner", report.Spin, "", "converge", "waits at an OpenMP barrier", team + 1},
		{"critical", report.Blocked, "", "read_device", "an OpenMP lock or critical section", team},
		{"task", report.Blocked, "", "read_device", "", team},
		{"idle-team", report.Blocked, "", "read_device", "", team},
	}
	t.Run("libgomp", func(t *testing.T) {
		relock := hang{"lock-twice", report.Deadlock, report.Likely, "add_twice", "holds it already", 1}
		checkHangs(t, []string{testprog.Build(t, "testdata/openmp.c", "-fopenmp")}, append([]hang{relock}, hangs...))
	})
	t.Run("libomp", func(t *testing.T) {
		needs(t, "libomp", "/usr/lib/llvm-*/lib/libomp.so")
		relock := hang{"lock-twice", report.Spin, "", "add_twice", "holds it already", team + 1}
		checkHangs(t, []string{testprog.BuildWith(t, "clang", "testdata/openmp.c", "-fopenmp")}, append([]hang{relock}, testprog.Sweep(1, hangs...)...))
	})
}

func TestRust(t *testing.T) {
	program := filepath.Join(testprog.Dir(t), "threads")
	testprog.Run(t, "rustc", "--edition=2021", "--test", "-g", "testdata/threads.rs", "-o", program)
	checkHangs(t, []string{program, "--test-threads=2", "--exact"}, []hang{
		{"sleeps", report.Blocked, "", "threads::read_device", "waits for sleeps (tid", 1},
		{"scope", report.Blocked, "", "threads::read_device", "waits on the scope of threads", 1},
		{"joined", report.Blocked, "", "threads::read_device", "", 1},
		{"channel", report.Blocked, "", "threads::read_device", "waits for an item from the channel", 1},
		{"kept_sender", report.Blocked, "", "threads::kept_sender", "should fill or close it", 1},
		{"open_channel", report.Deadlock, report.Likely, "threads::open_channel threads::consume", "waits for an item from the channel", 1},
		{"crossed", report.Deadlock, report.Likely, "threads::take_both threads::take_both", "", 1},
		{"upgrade", report.Deadlock, report.Likely, "threads::upgrade", "holds it already", 1},
	})
}

func needs(t *testing.T, library, pattern string) {
	t.Helper()
	if found, _ := filepath.Glob(pattern); found == nil {
		testprog.Missing(t, library+" is not installed")
	}
}
