//go:build linux

package stdio

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// unflushed runs a program until it closes descriptor 3, and reads its buffers.
func unflushed(t *testing.T, exe string, args ...string) string {
	t.Helper()
	ready, inherited, err := os.Pipe()
	require.NoError(t, err)
	defer ready.Close()
	cmd := exec.Command(exe, args...)
	cmd.ExtraFiles = []*os.File{inherited}
	file, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer file.Close()
	cmd.Stdout = file
	require.NoError(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}()
	inherited.Close()
	require.NoError(t, ready.SetReadDeadline(time.Now().Add(testprog.Patience)))
	_, err = io.ReadAll(ready)
	require.NoError(t, err)

	dir := fmt.Sprintf("/proc/%d", cmd.Process.Pid)
	maps, err := os.ReadFile(dir + "/maps")
	require.NoError(t, err)
	mem, err := os.Open(dir + "/mem")
	require.NoError(t, err)
	defer mem.Close()
	set := module.NewSet()
	defer set.Close()
	return Unflushed(set.Space(dir, module.ParseMaps(maps), mem), memory.NewCache(mem), func(int) bool { return true })
}

func TestC(t *testing.T) {
	for name, build := range map[string][]string{
		"glibc":                {"gcc", "-s"},
		"glibc without a copy": {"gcc", "-s", "-fPIC"},
		"glibc, fixed address": {"gcc", "-s", "-fno-pie", "-no-pie"},
		"glibc, static":        {"gcc", "-static"},
		"musl":                 {"musl-gcc", "-s"},
		"musl, static":         {"musl-gcc", "-static"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			exe := testprog.BuildWith(t, build[0], "testdata/prints.c", build[1:]...)
			assert.Empty(t, unflushed(t, exe, "", ""))
			assert.Equal(t, "out\nerr", unflushed(t, exe, "out\n", "err"))
			assert.Equal(t, strings.Repeat("é", 5000)+"end", unflushed(t, exe, strings.Repeat("é", 5000)+"end", ""))
			assert.Equal(t, "err", unflushed(t, exe, "out\n", "err", "damage"))
		})
	}
}

func TestLastStartsWithAWholeCharacter(t *testing.T) {
	assert.Equal(t, "éend", Last([]byte("ééend"), 6))
}

func TestCPlusPlus(t *testing.T) {
	for flag, want := range map[string]string{"-DSYNCED=true": "out\n", "-DSYNCED=false": "out\nlog"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			assert.Equal(t, want, unflushed(t, testprog.Build(t, "testdata/prints.cpp", flag), "out\n", "log"))
		})
	}
}

func TestFortran(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "out\n", unflushed(t, testprog.BuildWith(t, "gfortran", "testdata/prints.f90")))
}

func TestPerl(t *testing.T) {
	t.Parallel()
	perl := testprog.Tool(t, "perl")
	assert.Equal(t, "out\n", unflushed(t, perl, "-e", `print "out\n"; open F, ">&=3"; close F; sleep`))
	assert.Empty(t, unflushed(t, perl, "-e", `$| = 1; print "out\n"; open F, ">&=3"; close F; sleep`))
}

func FuzzStreams(f *testing.F) {
	// A pointer to a glibc FILE at 8, whose text is in [256, 260).
	seed := make([]byte, 512)
	for at, word := range map[int]uint64{0: 8, 8: 0xfbad0000, 40: 256, 48: 260, 64: 256, 72: 512} {
		binary.LittleEndian.PutUint64(seed[at:], word)
	}
	f.Add(seed)
	f.Fuzz(func(t *testing.T, image []byte) {
		mem := memory.NewCache(bytes.NewReader(image))
		for _, locate := range []func(*memory.Cache, uint64) (span, bool){cStream, cppStream} {
			if s, ok := locate(mem, 0); ok {
				text := s.read(mem)
				assert.LessOrEqual(t, len(text), MaxText)
				assert.True(t, bytes.Contains(image, text))
			}
		}
	})
}
