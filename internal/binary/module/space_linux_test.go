package module_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

type host struct {
	*moduletest.Process
	library         string
	entry, arenaEnd uint64
}

func buildPlugin(t testing.TB, flags ...string) string {
	return testprog.Build(t, "testdata/plugin.c", append(flags, "-shared", "-fPIC")...)
}

func startHost(t *testing.T, flags ...string) host {
	h := host{library: buildPlugin(t, flags...)}
	h.Process = moduletest.Start(t, testprog.Build(t, "testdata/host.c", "-ldl"), h.library)
	said := moduletest.Numbers(t, strings.Fields(h.Said))
	h.entry, h.arenaEnd = said[0], said[1]
	return h
}

// requirePlugin finds the library's function both by name and by address.
func (h host) requirePlugin(t *testing.T, space *module.Space) *module.Module {
	t.Helper()
	m, err := space.Module(h.entry)
	require.NoError(t, err)
	addr, size, ok := m.Symbol("plugin_entry")
	require.True(t, ok)
	require.Equal(t, h.entry, addr)
	require.Equal(t, "plugin_entry", m.Function(addr+size-1-m.Bias).Name)
	require.Empty(t, m.Function(addr+size-m.Bias).Name, "past its end")
	return m
}

func TestLiveProcess(t *testing.T) {
	h := startHost(t)
	space := h.Space(t)
	before, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)

	m := h.requirePlugin(t, space)
	assert.Contains(t, testprog.Run(t, "readelf", "-n", h.library), "Build ID: "+m.BuildID()+"\n")
	assert.False(t, m.IsGo())
	assert.Equal(t, h.Cmd.Path, space.Executable().Path)
	for _, entry := range space.Maps() {
		if entry.Path == h.library {
			assert.Equal(t, m.BuildID(), entry.BuildID)
		}
	}

	name, offset, _ := space.Object(h.arenaEnd)
	assert.Equal(t, "arena", name)
	assert.EqualValues(t, 1<<20-1, offset)
	_, sp, _ := h.Asleep(t)
	_, _, ok := space.Object(sp)
	assert.False(t, ok, "the stack has no names")

	vdso := space.Modules(func(path string) bool { return path == "[vdso]" })
	require.Len(t, vdso, 1)
	_, _, ok = vdso[0].Section(".text")
	assert.True(t, ok)

	after, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	assert.LessOrEqual(t, len(after), len(before), "descriptors")

	h.Kill()
	require.NoError(t, os.Remove(h.library))
	h.requirePlugin(t, space)
}

func TestProcessesShareFiles(t *testing.T) {
	h, set := startHost(t), moduletest.NewSet(t)
	withMemory := h.requirePlugin(t, set.Space(h.Dir, h.Mappings(t), h.Mem))
	assert.Same(t, withMemory.File, h.requirePlugin(t, set.Space(h.Dir, h.Mappings(t), nil)).File)
}

// On overlayfs, maps has other numbers for a file than stat gives.
func TestFileIsKnownByItsContent(t *testing.T) {
	for _, flag := range []string{"-Wl,--build-id", "-Wl,--build-id=none"} {
		h := startHost(t, flag)
		maps := h.Mappings(t)
		for i := range maps {
			maps[i].Dev, maps[i].Inode = "00:00", 1
		}
		assert.NoError(t, h.requirePlugin(t, moduletest.NewSet(t).Space(h.Dir, maps, h.Mem)).Unopened)
	}
}

func TestReplacedLibraryIsReadFromMemory(t *testing.T) {
	for _, style := range []string{"gnu", "sysv"} {
		h := startHost(t, "-Wl,--hash-style="+style)
		require.NoError(t, os.Rename(buildPlugin(t, "-DVERSION=2"), h.library))
		// An empty folder stands for /proc/PID as a user without map_files sees it.
		set := moduletest.NewSet(t)
		first := h.requirePlugin(t, set.Space(t.TempDir(), h.Mappings(t), h.Mem))
		assert.ErrorIs(t, first.Unopened, module.ErrWrongFile)
		assert.Same(t, first.File, h.requirePlugin(t, set.Space(t.TempDir(), h.Mappings(t), h.Mem)).File, "it is copied once")
	}
}

func TestSharedStreamServesLaterReaders(t *testing.T) {
	_, m := moduletest.Load(t, buildPlugin(t, "-gz"))
	assert.NotSame(t, m.File.Stream(".debug_info"), m.File.Stream(".debug_info"), "what one reader inflates is freed with it")
	shared := m.File.SharedStream(".debug_info")
	inflated := shared.Prefix(shared.Size())
	require.NotEmpty(t, inflated)
	assert.Equal(t, inflated, m.File.Stream(".debug_info").Prefix(0))
}

func TestOfflineRefusesOtherFiles(t *testing.T) {
	code := moduletest.CodeOf(t, buildPlugin(t))
	open := func(m module.Mapping) error {
		_, err := moduletest.NewSet(t).Space("", []module.Mapping{m}, nil).Module(m.Start)
		return err
	}
	require.NoError(t, open(code))
	code.BuildID = "0123"
	assert.ErrorIs(t, open(code), module.ErrWrongFile)
	code.Path = filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(code.Path, 0o600))
	assert.ErrorIs(t, open(code), module.ErrNotELF)
}

func TestTruncatedFileDoesNotCrash(t *testing.T) {
	library := buildPlugin(t)
	_, m := moduletest.Load(t, library)
	require.NoError(t, os.Truncate(library, 0))
	_, _, ok := m.Symbol("plugin_entry")
	assert.False(t, ok)
	_, _, ok = m.Section(".text")
	assert.False(t, ok)
	assert.ErrorContains(t, memory.Guard(func() { m.Functions([]uint64{m.Mapping.Start}) }), "cut short")
}

func TestHoldOutlastsClose(t *testing.T) {
	set, code := module.NewSet(), moduletest.CodeOf(t, buildPlugin(t))
	space := set.Space("", []module.Mapping{code}, nil)
	m, release := space.Executable(), space.Hold()
	set.Close()
	_, _, ok := m.Symbol("plugin_entry")
	assert.True(t, ok)
	release()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.NotContains(t, string(maps), code.Path)
}

func TestGoFunctionsSurviveStripping(t *testing.T) {
	builds := [][]string{{}, {"-buildmode=pie"}, {"-buildmode=pie", "-ldflags=-linkmode=external"}}
	for _, flags := range testprog.Sweep(1, builds...) { // PIE compiles the standard library anew
		exe := testprog.Build(t, "testdata/nested.go", flags...)
		_, whole := moduletest.Load(t, exe)
		want, _, ok := whole.Symbol("main.outer")
		require.True(t, ok)

		testprog.Run(t, "strip", "-o", exe+".stripped", exe)
		_, m := moduletest.Load(t, exe+".stripped")
		entry, size, ok := m.GoFunc("main.outer")
		require.True(t, ok && m.IsGo(), "%v", flags)
		assert.Equal(t, want, entry)
		fn, _ := m.File.Go().Find(entry + size - 1)
		var names []string
		for pc := fn.Entry; pc < fn.End; pc++ {
			names = append(names, fn.Calls(pc)[0].Function)
		}
		assert.Subset(t, names, []string{"main.outer", "main.inner", "syscall.Read"})
	}
}

// FuzzFile changes a few bytes of a real library, since random files do not get past the header.
func FuzzFile(f *testing.F) {
	sound, err := os.ReadFile(buildPlugin(f, "-gz"))
	require.NoError(f, err)
	for _, at := range []int{0, 40, 60, 100, 700, len(sound) - 30, len(sound) - 400} {
		f.Add(uint16(at), []byte("\xff\xff\xff\x7f"))
	}
	code := module.Mapping{Start: 0x1000, End: 0x2000, Offset: 0x1000, Perms: "r-xp", Path: filepath.Join(f.TempDir(), "plugin")}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		data := slices.Clone(sound)
		copy(data[int(at)%len(data):], patch)
		require.NoError(t, os.WriteFile(code.Path, data, 0o600))
		if m := moduletest.NewSet(t).Space("", []module.Mapping{code}, nil).Executable(); m != nil {
			require.Len(t, m.Functions([]uint64{0x1000, 0x1100}), 2)
			require.Nil(t, m.File.Go())
			info := m.File.Stream(".debug_info")
			require.LessOrEqual(t, uint64(len(info.Prefix(info.Size()))), info.Size())
			_, _ = m.Supplement()
		}
	})
}
