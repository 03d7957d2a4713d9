package unwind

import (
	"cmp"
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
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// shapes gives the program's own functions on the stack of each shape, up to start.
var shapes = map[string]string{
	"plain":          "hang plain start",
	"sized":          "grows sized start",
	"sized_indirect": "grows sized_indirect start",
	"leaf_call":      "leaf_call start",
	"signaled":       "hang handler <signal> signaled start",
	"null_call":      "hang handler <signal> null_call start",
	"generated":      "hang generated start",
}

const ownFunctions = "hang litter plain grows sized sized_indirect leaf_call handler signaled null_call " +
	"in_vdso recurse deep overflow smashed vforked generated start main"

func nameAt(space *module.Space, f Frame) string {
	regs := Regs{pc: f.PC, returned: f.Return}
	m, err := space.Module(regs.site())
	if err != nil {
		return ""
	}
	if fn, ok := m.File.Go().Find(regs.site() - m.Bias); ok {
		return fn.Name()
	}
	return module.Demangle(m.Function(regs.site() - m.Bias).Name)
}

// outline lists the test program's own frames, whatever libc has between them.
func outline(space *module.Space, frames []Frame) string {
	var names []string
	for _, f := range frames {
		if name := nameAt(space, f); f.Signal {
			names = append(names, "<signal>")
		} else if slices.Contains(strings.Fields(ownFunctions), name) {
			names = append(names, name)
		}
	}
	// musl has a function of that name too.
	return strings.Replace(strings.Join(names, " "), "start start", "start", 1)
}

// sleeping unwinds a program's main thread from what /proc tells of it.
func sleeping(t testing.TB, argv ...string) (*module.Space, []Frame, error) {
	p := moduletest.Start(t, argv...)
	args, sp, pc := p.Asleep(t)
	space := p.Space(t)
	frames, err := Stack(space, memory.NewCache(p.Mem), FromSyscall(sp, pc).WithArguments(args))
	return space, frames, err
}

func TestFromProcAlone(t *testing.T) {
	for _, build := range []string{
		"gcc", "gcc -O0", "gcc -O0 -static", "gcc -fno-omit-frame-pointer -fstack-clash-protection",
		"gcc -fno-asynchronous-unwind-tables", "gcc -fno-asynchronous-unwind-tables -g0",
		"gcc -fno-asynchronous-unwind-tables -g0 -O0", "clang -Wno-unknown-attributes -O0", "musl-gcc", "musl-gcc -O0 -static",
	} {
		t.Run(build, func(t *testing.T) {
			t.Parallel()
			words := strings.Fields(build)
			exe := testprog.BuildWith(t, words[0], "testdata/shapes.c", words[1:]...)
			for shape, want := range shapes {
				space, frames, err := sleeping(t, exe, shape)
				assert.NoError(t, err, shape)
				assertOutline(t, want+" main", space, frames, shape)
			}
		})
	}
}

// assertOutline allows for arm64, where a leaf's caller is only in the link register.
func assertOutline(t *testing.T, want string, space *module.Space, frames []Frame, shape string) {
	t.Helper()
	got := outline(space, frames)
	if _, rest, _ := strings.Cut(want, " "); frames[0].Omitted == 1 && got == rest {
		return
	}
	assert.Equal(t, want, got, shape)
}

func TestUnusualStacks(t *testing.T) {
	exe := testprog.Build(t, "testdata/shapes.c")
	t.Run("vdso", func(t *testing.T) {
		space, frames, err := sleeping(t, exe, "in_vdso")
		require.NoError(t, err)
		assertOutline(t, "hang handler <signal> in_vdso start main", space, frames, "")
		interrupted := frames[slices.IndexFunc(frames, func(f Frame) bool { return f.Signal })+1]
		mapping, _ := space.Find(interrupted.PC)
		assert.Equal(t, "[vdso]", mapping.Path)
		assert.False(t, interrupted.Return)
	})
	t.Run("vfork", func(t *testing.T) {
		space, frames, err := sleeping(t, exe, "vforked")
		require.NoError(t, err)
		assertOutline(t, "vforked start main", space, frames, "")
	})
	t.Run("smashed", func(t *testing.T) {
		space, frames, err := sleeping(t, exe, "smashed")
		assert.ErrorContains(t, err, "0x4141414141 is not in code")
		assertOutline(t, "hang smashed", space, frames, "")
	})
	t.Run("deep", func(t *testing.T) {
		space, frames, err := sleeping(t, exe, "deep")
		require.NoError(t, err)
		require.Len(t, frames, innermost+outermost)
		names := outline(space, frames)
		assert.Equal(t, 50001, strings.Count(names, "recurse")+frames[innermost-1].Omitted)
		assert.True(t, strings.HasSuffix(names, "recurse deep start main"), names)
		assert.True(t, slices.IsSortedFunc(frames, func(a, b Frame) int { return cmp.Compare(a.SP, b.SP) }))
	})
	t.Run("overflow", func(t *testing.T) {
		space, frames, err := sleeping(t, "sh", "-c", `ulimit -s 2048; exec "$0" overflow`, exe)
		require.NoError(t, err)
		assert.Regexp(t, "^hang handler <signal> (recurse )+overflow start main$", outline(space, frames))
	})
	t.Run("guesses are marked", func(t *testing.T) {
		guessed := func(shape string) bool {
			_, frames, _ := sleeping(t, exe, shape)
			return slices.ContainsFunc(frames[2:], func(f Frame) bool { return f.Guessed })
		}
		assert.False(t, guessed("plain"))
		assert.True(t, guessed("generated"))
	})
	t.Run("no memory", func(t *testing.T) {
		p := moduletest.Start(t, exe, "plain")
		_, sp, pc := p.Asleep(t)
		frames, err := Stack(p.Space(t), memory.NewCache(nil), FromSyscall(sp, pc))
		assert.ErrorIs(t, err, memory.ErrUnreadable)
		assert.Equal(t, pc, frames[0].PC)
	})
}

// fromContext unwinds each shape from the registers that the program prints, and from its sp and pc alone.
func fromContext(t *testing.T, a *arch, command ...string) {
	for shape, want := range shapes {
		p := moduletest.Start(t, append(command, shape, "report")...)
		context, maps, _ := strings.Cut(p.Said, "\n")
		regs := a.regs(a.context, moduletest.Numbers(t, strings.Fields(context)))
		space := moduletest.NewSet(t).Space("", module.ParseMaps([]byte(maps)), p.Mem)
		for _, regs := range []Regs{regs, a.bare(regs.SP(), regs.pc)} {
			frames, err := Stack(space, memory.NewCache(p.Mem), regs)
			assert.NoError(t, err, shape)
			assertOutline(t, want, space, frames, shape)
		}
	}
}

func TestFromSignalContext(t *testing.T) {
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		fromContext(t, host(), testprog.BuildWith(t, compiler, "testdata/shapes.c"))
	}
}

// qemu gives its guest the same addresses as it has itself, so its memory can be read in the usual way.
func TestARM64(t *testing.T) {
	const compiler = "aarch64-linux-gnu-gcc"
	for _, flags := range []string{
		"-O2", "-O0 -static", "-mbranch-protection=standard",
		"-mbranch-protection=standard -fno-asynchronous-unwind-tables -fno-unwind-tables -g0",
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			root := filepath.Dir(filepath.Dir(moduletest.Library(t, compiler, "libc.so.6")))
			exe := testprog.BuildWith(t, compiler, "testdata/shapes.c", strings.Fields(flags)...)
			fromContext(t, &arm64, testprog.Tool(t, "qemu-aarch64"), "-cpu", "max,pauth-impdef=on", "-L", root, exe)
		})
	}
}

func TestGoWithoutSymbols(t *testing.T) {
	space, frames, err := sleeping(t, testprog.Build(t, "../module/testdata/nested.go", "-ldflags=-s -w"))
	require.NoError(t, err)
	var names []string
	for _, f := range frames {
		names = append(names, nameAt(space, f))
	}
	assert.Regexp(t, `syscall.read main.outer main.init.0 .*runtime.main runtime.goexit$`, strings.Join(names, " "))
}

func TestFromKernel(t *testing.T) {
	words := make([]uint64, 34)
	for i := range words {
		words[i] = uint64(i)
	}
	for a, want := range map[*arch][3]uint64{&amd64: {16, 19, 4}, &arm64: {32, 31, 29}} {
		regs := a.regs(a.kernel, words)
		assert.Equal(t, want, [3]uint64{regs.PC(), regs.SP(), regs.values[a.fp]})
	}
	assert.Equal(t, host().regs(host().kernel, words), FromKernel(words))
}

// FuzzStack unwinds a real process whose stack seems to have been overwritten, with garbage or its own words.
func FuzzStack(f *testing.F) {
	p := moduletest.Start(f, testprog.BuildWith(f, "musl-gcc", "testdata/shapes.c", "-O0"), "plain")
	_, sp, pc := p.Asleep(f)
	space := p.Space(f)
	sound, err := memory.NewCache(p.Mem).Bytes(sp, 1536)
	require.NoError(f, err)
	f.Add(uint16(0), uint16(64), []byte{})
	f.Add(uint16(200), uint16(8), []byte("\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, to, from uint16, patch []byte) {
		stack := slices.Clone(sound)
		at := stack[int(to)%len(stack):]
		copy(at, sound[int(from)%len(sound):])
		copy(at, patch)
		frames, _ := Stack(space, memory.NewCache(overlay{p.Mem, int64(sp), stack}), FromSyscall(sp, pc))
		require.Equal(t, pc, frames[0].PC)
		require.Less(t, len(frames), innermost)
	})
}

// An overlay is memory with one range replaced.
type overlay struct {
	under *os.File
	start int64
	data  []byte
}

func (o overlay) ReadAt(p []byte, off int64) (int, error) {
	n, err := o.under.ReadAt(p, off)
	if from, to := max(off, o.start), min(off+int64(n), o.start+int64(len(o.data))); from < to {
		copy(p[from-off:to-off], o.data[from-o.start:])
	}
	return n, err
}

func BenchmarkStack(b *testing.B) {
	for _, compiler := range []string{"gcc", "musl-gcc"} {
		p := moduletest.Start(b, testprog.BuildWith(b, compiler, "testdata/shapes.c"), "plain")
		_, sp, pc := p.Asleep(b)
		space, mem := p.Space(b), memory.NewCache(p.Mem)
		b.Run(compiler, func(b *testing.B) {
			for b.Loop() {
				mem.Reset()
				_, err := Stack(space, mem, FromSyscall(sp, pc))
				require.NoError(b, err)
			}
		})
	}
}
