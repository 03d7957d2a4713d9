//go:build linux

package cpython

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// forEachPython runs a test on the system's python3, and on each interpreter in
// HANGWATCH_TEST_PYTHONS, a list like PATH.
func forEachPython(t *testing.T, test func(t *testing.T, python string)) {
	pythons := filepath.SplitList(os.Getenv("HANGWATCH_TEST_PYTHONS"))
	for _, python := range append(pythons, "python3") {
		t.Run(strings.ReplaceAll(python, "/", "_"), func(t *testing.T) {
			t.Parallel()
			test(t, testprog.Tool(t, python))
		})
	}
}

// A parked is what a thread of a script says about itself.
type parked struct {
	Name   string
	TID    int
	Frames []report.Frame
}

// start runs a program until it has printed count JSON values, and returns its pid and those by name.
func start(t testing.TB, count int, argv ...string) (int, map[string]parked) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "PYTHONUNBUFFERED=", "PYTHONUTF8=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	require.NoError(t, stdout.(*os.File).SetReadDeadline(time.Now().Add(testprog.Patience)))
	threads := map[string]parked{}
	decoder := json.NewDecoder(stdout)
	for range count {
		var p parked
		require.NoError(t, decoder.Decode(&p))
		threads[p.Name] = p
	}
	return cmd.Process.Pid, threads
}

// inSyscall returns the first argument, sp and pc of a thread that is in the given system call.
func inSyscall(tid, number int) (arg, sp, pc uint64, ok bool) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/syscall", tid))
	words := strings.Fields(string(text))
	if len(words) != 9 || words[0] != strconv.Itoa(number) {
		return 0, 0, 0, false
	}
	value := func(i int) uint64 { n, _ := strconv.ParseUint(words[i], 0, 64); return n }
	return value(1), value(7), value(8), true
}

// awaitRead waits until a thread reads standard input, and returns its sp and pc.
func awaitRead(t testing.TB, tid int) (sp, pc uint64) {
	t.Helper()
	testprog.Until(t, "the thread reads standard input", func() bool {
		fd, _, _, ok := inSyscall(tid, syscall.SYS_READ)
		return ok && fd == 0
	})
	_, sp, pc, _ = inSyscall(tid, syscall.SYS_READ)
	return sp, pc
}

func open(t testing.TB, pid int) (*module.Space, *memory.Cache) {
	t.Helper()
	dir := fmt.Sprintf("/proc/%d", pid)
	maps, err := os.ReadFile(dir + "/maps")
	require.NoError(t, err)
	mem, err := os.Open(dir + "/mem")
	require.NoError(t, err)
	set := module.NewSet()
	t.Cleanup(func() {
		set.Close()
		mem.Close()
	})
	return set.Space(dir, module.ParseMaps(maps), mem), memory.NewCache(mem)
}

func mustRead(t testing.TB, space *module.Space, mem *memory.Cache) *Interpreter {
	t.Helper()
	in, err := Read(space, mem)
	require.NoError(t, err)
	require.NotNil(t, in)
	return in
}

// pythonFrames keeps the Python frames, with the fields that a script can print.
func pythonFrames(frames []report.Frame) (kept []report.Frame) {
	for _, f := range frames {
		if f.Language == "python" {
			kept = append(kept, report.Frame{Function: f.Function, File: f.File, Line: f.Line, Omitted: f.Omitted})
		}
	}
	return kept
}
