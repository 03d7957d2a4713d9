// Package testprog builds and starts the real programs that the tests watch.
package testprog

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait for an event. It is reached only when a test fails.
const Patience = time.Minute

// All reports whether HANGWATCH_TEST_ALL is set, as in CI, where long sweeps run in full.
func All() bool { return os.Getenv("HANGWATCH_TEST_ALL") != "" }

// Sweep returns the first few cases of a slow sweep, or with [All] every one.
func Sweep[T any](few int, cases ...T) []T {
	if All() {
		return cases
	}
	return cases[:min(few, len(cases))]
}

// Rounds returns how many rounds a random sweep makes: full with [All], and else a tenth.
func Rounds(full int) int {
	if All() {
		return full
	}
	return full / 10
}

// Missing skips the test for lack of a tool or right. With HANGWATCH_TEST_ALL
// set, as in CI, it fails the test instead.
func Missing(t testing.TB, reason string) {
	t.Helper()
	if All() {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Tool returns the path of a program that the test cannot do without.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name+" is not installed")
	}
	return path
}

// Dir returns a temporary folder that any user may enter and write.
func Dir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	require.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

// Build compiles a C, C++ or Go source file and returns the program's path.
// C and C++ get "-O2 -g -pthread", which later flags override.
func Build(t testing.TB, source string, flags ...string) string {
	t.Helper()
	switch filepath.Ext(source) {
	case ".go":
		exe := output(t, source)
		Run(t, "go", append(append([]string{"build", "-o", exe}, flags...), source)...)
		return exe
	case ".cpp":
		return BuildWith(t, "g++", source, flags...)
	}
	return BuildWith(t, "gcc", source, flags...)
}

// BuildWith is [Build] with the named C or C++ compiler.
func BuildWith(t testing.TB, compiler, source string, flags ...string) string {
	t.Helper()
	source, err := filepath.Abs(source)
	require.NoError(t, err)
	exe := output(t, source)
	Run(t, compiler, append([]string{"-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror", source, "-o", exe}, flags...)...)
	return exe
}

func output(t testing.TB, source string) string {
	return filepath.Join(Dir(t), strings.TrimSuffix(filepath.Base(source), filepath.Ext(source)))
}

// Run runs a tool that must succeed and returns all that it printed.
func Run(t testing.TB, tool string, args ...string) string {
	t.Helper()
	out, err := exec.Command(Tool(t, tool), args...).CombinedOutput()
	require.NoError(t, err, "%s %s\n%s", tool, strings.Join(args, " "), out)
	return string(out)
}

// Start starts a program that is killed when the test ends, and returns its pid.
func Start(t testing.TB, argv ...string) int {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

// Until waits for a condition that nothing announces, such as a state in /proc.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, Patience, 2*time.Millisecond, "waiting until %s", what)
}
