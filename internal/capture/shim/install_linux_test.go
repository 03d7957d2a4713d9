package shim

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestObjectsMatchTheirSources(t *testing.T) {
	hash := sha256.New()
	for _, name := range strings.Fields("../hangwatch.h preload.c next.h gpu.h crash.h signals.h stacks.h timer.h versions.map build.sh") {
		source, err := os.ReadFile("../../../cshim/preload/" + name)
		require.NoError(t, err)
		hash.Write(source)
	}
	for path, machine := range map[string]elf.Machine{"shim_amd64.so": elf.EM_X86_64, "shim_arm64.so": elf.EM_AARCH64} {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		fresh := strings.Contains(string(content), hex.EncodeToString(hash.Sum(nil)[:16]))
		assert.True(t, fresh, "%s is stale: run go generate ./internal/capture/shim", path)

		file, err := elf.NewFile(strings.NewReader(string(content)))
		require.NoError(t, err)
		assert.Equal(t, machine, file.Machine)
		libraries, _ := file.ImportedLibraries()
		required, _ := file.ImportedSymbols()
		assert.Empty(t, libraries, "it must load under any libc")
		assert.Empty(t, required, "it must load with no libc")
	}
}

func TestInstallIsReadableWhateverTheUmask(t *testing.T) {
	path := filepath.Join(t.TempDir(), "folder", "shim.so")
	defer unix.Umask(unix.Umask(0o077))
	require.NoError(t, installAt(path))
	for name, mode := range map[string]os.FileMode{path: 0o644, filepath.Dir(path): 0o755} {
		info, err := os.Stat(name)
		require.NoError(t, err)
		assert.Equal(t, mode, info.Mode().Perm(), name)
	}
}

func TestInstallReplacesACutFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "folder", "shim.so")
	require.NoError(t, installAt(path))
	require.NoError(t, os.Truncate(path, 100))
	require.NoError(t, installAt(path))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.True(t, string(object) == string(content))
	entries, _ := os.ReadDir(filepath.Dir(path))
	assert.Len(t, entries, 1)
}

func TestInstallRefusesAFolderThatOthersControl(t *testing.T) {
	withMode := func(mode os.FileMode) func(string) error {
		return func(dir string) error {
			require.NoError(t, os.Mkdir(dir, 0o700))
			return os.Chmod(dir, mode)
		}
	}
	cases := map[string]func(dir string) error{
		"group may write":  withMode(0o775),
		"anyone may write": withMode(0o757),
		"link":             func(dir string) error { return os.Symlink(t.TempDir(), dir) },
		"file":             func(dir string) error { return os.WriteFile(dir, nil, 0o644) },
	}
	if os.Geteuid() == 0 {
		cases["another user's"] = func(dir string) error {
			require.NoError(t, os.Mkdir(dir, 0o755))
			return os.Chown(dir, 65534, 65534)
		}
	}
	for name, create := range cases {
		path := filepath.Join(t.TempDir(), "folder", "shim.so")
		require.NoError(t, create(filepath.Dir(path)))
		assert.ErrorContains(t, installAt(path), "only this user can write", name)
		assert.NoFileExists(t, path, name)
	}
}

func TestEnvironmentOfNestedWatchers(t *testing.T) {
	const path = "/tmp/" + filePrefix + "1.so"
	environ, _ := Mark([]string{"LD_PRELOAD=libmine.so", "ASAN_OPTIONS=detect_leaks=0", "HOME=/"}, 0xa)
	environ, marker := Mark(Preload(environ, path), 0xb)
	assert.Equal(t, "b", marker)
	assert.ElementsMatch(t, []string{
		"HOME=/", "HANGWATCH_WATCHERS=a,b", "LD_PRELOAD=libmine.so:" + path, "ASAN_OPTIONS=verify_asan_link_order=0:detect_leaks=0",
	}, Preload(environ, "/tmp/"+filePrefix+"2.so"))
}
