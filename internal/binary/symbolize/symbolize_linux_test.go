package symbolize

import (
	"context"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

const loader = "testdata/loader.cpp"

func stackOf(t testing.TB, exe string) Stack {
	p := moduletest.Start(t, exe)
	_, sp, pc := p.Asleep(t)
	space := p.Space(t)
	frames, err := unwind.Stack(space, memory.NewCache(p.Mem), unwind.FromSyscall(sp, pc))
	require.NoError(t, err)
	return Stack{space, frames}
}

// inFile keeps the frames of one module, so that the system's debug files do not matter.
func inFile(stack Stack, path string) Stack {
	stack.Frames = slices.DeleteFunc(slices.Clone(stack.Frames), func(f unwind.Frame) bool {
		m, _ := stack.Space.Find(f.PC)
		return m.Path != path
	})
	return stack
}

func symbolized(t testing.TB, opts Options, stack Stack) ([]report.Frame, []report.Gap) {
	s := New(opts)
	frames := s.Stacks(t.Context(), []Stack{stack})[0]
	return frames, s.Gaps()
}

func functions(frames []report.Frame) (names []string) {
	for _, f := range frames {
		names = append(names, f.Function)
	}
	return names
}

// requireMarks checks that the frames in a source file are those that its comments name.
func requireMarks(t *testing.T, source string, stack Stack) {
	t.Helper()
	source, err := filepath.Abs(source)
	require.NoError(t, err)
	text, err := os.ReadFile(source)
	require.NoError(t, err)
	var want, got []string
	for i, line := range strings.Split(string(text), "\n") {
		if _, name, ok := strings.Cut(line, "// "); ok && strings.Contains(line, ";") {
			want = append(want, fmt.Sprint(name, ":", i+1))
		}
	}
	frames, gaps := symbolized(t, Options{}, stack)
	frames = slices.DeleteFunc(frames, func(f report.Frame) bool { return f.File != source })
	for _, f := range frames {
		got = append(got, fmt.Sprint(f.Function, ":", f.Line))
	}
	require.Equal(t, want, got)
	assert.True(t, frames[0].Inlined)
	assert.False(t, frames[len(frames)-1].Inlined)
	assert.Empty(t, gaps)
}

func TestCompilers(t *testing.T) {
	for _, build := range []string{
		"g++", "g++ -O0", "g++ -gdwarf-4", "g++ -gdwarf-2", "g++ -gdwarf64", "g++ -flto", "g++ -static",
		"g++ -ffunction-sections -Wl,--gc-sections", "clang++", "clang++ -gdwarf-4", "clang++ -ffunction-sections",
	} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			exe := testprog.BuildWith(t, words[0], loader, words[1:]...)
			requireMarks(t, loader, inFile(stackOf(t, exe), exe))
		})
	}
}

// DWARF allows any codes in any order.
func TestAbbreviationsOutOfOrder(t *testing.T) {
	source, err := filepath.Abs(loader)
	require.NoError(t, err)
	before, table, found := strings.Cut(testprog.Run(t, "g++", "-g", "-O2", "-S", "-o", "-", source), ".Ldebug_abbrev0:\n")
	require.True(t, found)
	const entryEnd = "\t.byte\t0\n\t.byte\t0\n"
	const unused = "\t.uleb128 0x100000\n\t.uleb128 0x24\n\t.byte\t0\n" + entryEnd
	first, rest, _ := strings.Cut(table, entryEnd+"\t.uleb128 0x2\n")
	second, rest, _ := strings.Cut(rest, entryEnd+"\t.uleb128 0x3\n")
	table = unused + "\t.uleb128 0x2\n" + second + entryEnd + first + entryEnd + "\t.uleb128 0x3\n" + rest

	exe := filepath.Join(t.TempDir(), "loader")
	require.NoError(t, os.WriteFile(exe+".s", []byte(before+".Ldebug_abbrev0:\n"+table), 0o644))
	testprog.Run(t, "g++", "-pthread", "-o", exe, exe+".s")
	requireMarks(t, loader, inFile(stackOf(t, exe), exe))
}

func TestRust(t *testing.T) {
	const source = "testdata/parked.rs"
	exe := filepath.Join(t.TempDir(), "parked")
	testprog.Run(t, "rustc", "-g", "-O", "-o", exe, source)
	requireMarks(t, source, inFile(stackOf(t, exe), exe))
}

func TestWaysToStoreDWARF(t *testing.T) {
	built := testprog.Build(t, loader)
	testprog.Tool(t, "dwz")
	const split = "objcopy --only-keep-debug a a.debug && strip a && objcopy --add-gnu-debuglink=a.debug a"
	for name, script := range map[string]string{
		"zlib":                  "objcopy --compress-debug-sections=zlib a",
		"old zlib":              "objcopy --compress-debug-sections=zlib-gnu a",
		"zstd":                  "objcopy --compress-debug-sections=zstd a",
		"debuglink":             split,
		"debuglink by checksum": "objcopy -R .note.gnu.build-id a && " + split + " && mkdir .debug && mv a.debug .debug",
		"dwz":                   "cp a b && dwz -m shared -r a b && readelf -S a | grep -q debugaltlink",
	} {
		t.Run(name, func(t *testing.T) {
			exe := altered(t, built, script)
			requireMarks(t, loader, inFile(stackOf(t, exe), exe))
		})
	}
	t.Run("build id under the process's root", func(t *testing.T) {
		_, m := moduletest.Load(t, built)
		dir := "root/usr/lib/debug/.build-id/" + m.BuildID()[:2]
		exe := altered(t, built, fmt.Sprintf("mkdir -p %s && cp a %[1]s/%s.debug && strip a", dir, m.BuildID()[2:]))
		stack := inFile(stackOf(t, exe), exe)
		stack.Space = moduletest.NewSet(t).Space(filepath.Dir(exe), stack.Space.Mappings(), nil)
		requireMarks(t, loader, stack)
	})
	t.Run("debug file from another build", func(t *testing.T) {
		exe := altered(t, built, split+" && cp '"+testprog.Build(t, loader, "-O1")+"' a.debug")
		stack := inFile(stackOf(t, exe), exe)
		frames, gaps := symbolized(t, Options{}, stack)
		m := stack.Space.Executable()
		pc := stack.Frames[0].PC
		assert.Equal(t, report.Frame{PC: report.Address(pc), Module: exe, Offset: report.Address(pc - m.Bias)}, frames[0])
		require.Len(t, gaps, 1)
		assert.Contains(t, gaps[0].Reason, "a.debug is from another build")
	})
}

// altered returns a copy of a program, named a, after a script has run in its folder.
func altered(t testing.TB, exe, script string) string {
	dir := t.TempDir()
	testprog.Run(t, "sh", "-c", `cp "$0" "$1/a" && cd "$1" && `+script, exe, dir)
	return filepath.Join(dir, "a")
}

func TestNoLines(t *testing.T) {
	frames, _ := symbolized(t, Options{NoLines: true}, stackOf(t, testprog.Build(t, loader)))
	assert.Equal(t, []string{"pause", "device::launch", "main"}, functions(frames[:3]))
	assert.Zero(t, frames[1].Line)
}

func TestPublicAliasesOfLibc(t *testing.T) {
	space, m := moduletest.Load(t, moduletest.Library(t, "gcc", "libc.so.6"))
	names := []string{"pthread_mutex_lock", "pthread_cond_wait", "read", "poll", "free", "raise", "nanosleep"}
	s := New(Options{})
	for _, name := range names {
		addr, _, ok := m.Symbol(name)
		require.True(t, ok, name)
		frames := s.Stacks(t.Context(), []Stack{{space, []unwind.Frame{{PC: addr}}}})[0]
		assert.Equal(t, name, frames[len(frames)-1].Function)
	}
}

func TestDeadline(t *testing.T) {
	exe := testprog.Build(t, loader)
	stacks := []Stack{inFile(stackOf(t, exe), exe)}
	expired, cancel := context.WithCancel(t.Context())
	cancel()
	s := New(Options{})
	first := s.Stacks(expired, stacks)[0][0]
	assert.Equal(t, exe, first.Module)
	assert.Zero(t, first.Line)
	assert.Equal(t, []report.Gap{lateGap(exe)}, s.Gaps())
	assert.NotZero(t, s.Stacks(t.Context(), stacks)[0][0].Line, "a later call with time to spare")
}

func TestFramesOutsideFiles(t *testing.T) {
	space := moduletest.NewSet(t).Space("", []module.Mapping{
		{Start: 0x1000, End: 0x2000, Perms: "rwxp"},
		{Start: 0x5000, End: 0x6000, Perms: "r-xp", Offset: 0x2000, Path: "/no/such/library"},
	}, nil)
	frames, gaps := symbolized(t, Options{}, Stack{space, []unwind.Frame{{Signal: true}, {PC: 0x1010, Guessed: true}, {PC: 0x5010, Omitted: 7}}})
	assert.Equal(t, []report.Frame{
		{Signal: true}, {PC: 0x1010, Guessed: true}, {PC: 0x5010, Module: "/no/such/library", Offset: 0x2010, Omitted: 7},
	}, frames)
	require.Len(t, gaps, 1)
	assert.Equal(t, "/no/such/library: no such file or directory", gaps[0].Reason)
}

func TestStrippedGo(t *testing.T) {
	frames, gaps := symbolized(t, Options{}, stackOf(t, testprog.Build(t, "../module/testdata/nested.go", "-ldflags=-s -w")))
	i := slices.Index(functions(frames), "main.inner")
	require.Positive(t, i)
	inner, outer := frames[i], frames[i+1]
	assert.Equal(t, []any{"nested.go", 6, "go", true}, []any{filepath.Base(inner.File), inner.Line, inner.Language, inner.Inlined})
	assert.Equal(t, []any{"main.outer", 10, false}, []any{outer.Function, outer.Line, outer.Inlined})
	assert.Empty(t, gaps)

	frames, gaps = symbolized(t, Options{}, stackOf(t, testprog.Build(t, "testdata/calls_c.go", "-ldflags=-s -w")))
	assert.Equal(t, "runtime.asmcgocall", frames[len(frames)-1].Function)
	require.Len(t, gaps, 1)
	assert.Contains(t, gaps[0].Remedy, "go test -c")
}

// FuzzDamagedFile overwrites bytes of the sections that stacks are read from.
// A panic would be caught, but it shows in the gaps.
func FuzzDamagedFile(f *testing.F) {
	type specimen struct {
		data     []byte
		code     module.Mapping
		sections []*elf.Section
	}
	var specimens []specimen
	for _, build := range [][]string{{"g++", "-gdwarf-5"}, {"g++", "-gdwarf-4"}, {"clang++", "-ffunction-sections"}} {
		exe := testprog.BuildWith(f, build[0], loader, build[1])
		data, err := os.ReadFile(exe)
		require.NoError(f, err)
		file, err := elf.NewFile(strings.NewReader(string(data)))
		require.NoError(f, err)
		sections := slices.DeleteFunc(file.Sections, func(s *elf.Section) bool {
			return !strings.HasPrefix(s.Name, ".debug_") && s.Name != ".symtab" && s.Name != ".strtab"
		})
		specimens = append(specimens, specimen{data, moduletest.CodeOf(f, exe), sections})
	}
	random := rand.New(rand.NewPCG(1, 1))
	for i := range max(testprog.Rounds(120), 30) {
		f.Add(uint8(i), uint8(i/3), random.Uint64(), []byte{0xff, 0, 0x80, byte(i)})
	}
	f.Fuzz(func(t *testing.T, which, section uint8, seed uint64, patch []byte) {
		s := specimens[int(which)%len(specimens)]
		data, target := slices.Clone(s.data), s.sections[int(section)%len(s.sections)]
		random := rand.New(rand.NewPCG(seed, 0))
		for _, b := range patch {
			data[target.Offset+random.Uint64N(target.Size)] = b
		}
		require.NoError(t, os.WriteFile(s.code.Path, data, 0o600))
		stack := Stack{Space: moduletest.NewSet(t).Space("", []module.Mapping{s.code}, nil)}
		for pc := s.code.Start; pc < s.code.End; pc += 5 {
			stack.Frames = append(stack.Frames, unwind.Frame{PC: pc})
		}
		frames, gaps := symbolized(t, Options{}, stack)
		require.GreaterOrEqual(t, len(frames), len(stack.Frames))
		require.NotContains(t, fmt.Sprint(gaps), "malformed data")
	})
}
