package testprog

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed testdata/strict.c
var strictSource string

var (
	sharedDir string
	builds    sync.Map // of a program's path to the func() error that builds it once
)

// Main runs the tests, with a folder for the programs that they share. A
// package that uses [Hangwatch], [Strict] or [Shared] needs:
//
//	func TestMain(m *testing.M) { testprog.Main(m) }
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "hangwatch-test-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		panic(err)
	}
	sharedDir = dir
	m.Run() // the test binary exits with its status once TestMain returns
}

// Hangwatch returns the path of the hangwatch command, which any user may run.
func Hangwatch(t testing.TB) string {
	t.Helper()
	return buildOnce(t, "hangwatch", func(exe string) *exec.Cmd {
		cmd := exec.Command("go", "build", "-buildvcs=false", "-o", exe, "github.com/hangwatch/hangwatch/cmd/hangwatch")
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		return cmd
	})
}

// Strict returns the path of a launcher that runs its arguments as a strict
// container would: as user nobody if it starts as root, with no_new_privs, and
// with ptrace, process_vm_readv and syslog refused.
func Strict(t testing.TB) string {
	t.Helper()
	gcc := Tool(t, "gcc")
	return buildOnce(t, "strict", func(exe string) *exec.Cmd {
		cmd := exec.Command(gcc, "-Wall", "-Wextra", "-Werror", "-x", "c", "-", "-o", exe)
		cmd.Stdin = strings.NewReader(strictSource)
		return cmd
	})
}

// Shared is [Build] for a C or C++ program that many tests run: it is built
// once, with the flags of the first call, and once more as a library if they start with -shared.
func Shared(t testing.TB, source string, flags ...string) string {
	t.Helper()
	source, err := filepath.Abs(source)
	require.NoError(t, err)
	name, extension, _ := strings.Cut(filepath.Base(source), ".")
	if len(flags) > 0 && flags[0] == "-shared" {
		name += ".so"
	}
	compiler := "gcc"
	if extension == "cpp" {
		compiler = "g++"
	}
	compiler = Tool(t, compiler)
	return buildOnce(t, name, func(exe string) *exec.Cmd {
		return exec.Command(compiler, append([]string{"-O2", "-g", "-pthread", "-Wall", "-Wextra", "-Werror", source, "-o", exe}, flags...)...)
	})
}

func buildOnce(t testing.TB, name string, command func(exe string) *exec.Cmd) string {
	t.Helper()
	require.NotEmpty(t, sharedDir, "TestMain must call testprog.Main")
	exe := filepath.Join(sharedDir, name)
	build, _ := builds.LoadOrStore(exe, sync.OnceValue(func() error {
		cmd := command(exe)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return os.Chmod(exe, 0o755)
	}))
	require.NoError(t, build.(func() error)())
	return exe
}
