package symbolize

import (
	"cmp"
	"debug/elf"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/module/moduletest"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// symbolsOf lists a library's functions with debug/elf, from its debug file too.
func symbolsOf(t testing.TB, m *module.Module) (symbols []elf.Symbol) {
	id := m.BuildID() + "00"
	for _, path := range []string{m.Path, "/usr/lib/debug/.build-id/" + id[:2] + "/" + id[2:len(id)-2] + ".debug"} {
		if f, err := elf.Open(path); err == nil {
			static, _ := f.Symbols()
			dynamic, _ := f.DynamicSymbols()
			symbols = slices.Concat(symbols, static, dynamic)
			require.NoError(t, f.Close())
		}
	}
	return slices.DeleteFunc(symbols, func(s elf.Symbol) bool {
		kind := elf.ST_TYPE(s.Info)
		return kind != elf.STT_FUNC && kind != elf.STT_GNU_IFUNC || s.Size == 0 || s.Section == elf.SHN_UNDEF
	})
}

// sample returns an address in each of count functions, picked with a fixed seed.
func sample(symbols []elf.Symbol, count int) (addrs []uint64) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, i := range random.Perm(len(symbols))[:min(count, len(symbols))] {
		addrs = append(addrs, symbols[i].Value+random.Uint64N(symbols[i].Size))
	}
	return addrs
}

func lookUp(t testing.TB, space *module.Space, addrs []uint64) [][]report.Frame {
	stacks := make([]Stack, len(addrs))
	for i, addr := range addrs {
		stacks[i] = Stack{space, []unwind.Frame{{PC: addr}}}
	}
	s := New(Options{})
	frames := s.Stacks(t.Context(), stacks)
	require.Empty(t, s.Gaps())
	return frames
}

// A peerCall is a call as an addr2line prints it; its place is the file's base name and the line.
type peerCall struct{ function, place string }

func addr2line(t testing.TB, tool, path string, addrs []uint64) (answers [][]peerCall) {
	var input strings.Builder
	for _, addr := range addrs {
		fmt.Fprintf(&input, "%#x\n", addr)
	}
	cmd := exec.Command(testprog.Tool(t, tool), "-afi", "-e", path)
	cmd.Stdin, cmd.Env = strings.NewReader(input.String()), append(os.Environ(), "DEBUGINFOD_URLS=")
	// The status is 1 for a file with no DWARF, though it answers from the symbols.
	out, err := cmd.Output()
	call := regexp.MustCompile(`\n(.*?)(?: inlined at .*)?\n(?:.*/)?(.*?:[\d?]+)`)
	for _, answer := range strings.Split("\n"+string(out), "\n0x")[1:] {
		var calls []peerCall
		for _, match := range call.FindAllStringSubmatch(answer, -1) {
			calls = append(calls, peerCall{match[1], match[2]})
		}
		answers = append(answers, calls)
	}
	require.Equal(t, len(addrs), len(answers), "%v", err)
	return answers
}

// agree compares every place, and the names of inlined calls, which the peers do not qualify.
func agree(ours []report.Frame, theirs []peerCall) bool {
	return slices.EqualFunc(ours, theirs, func(f report.Frame, call peerCall) bool {
		return call.place == fmt.Sprint(filepath.Base(cmp.Or(f.File, "??")), ":", f.Line) &&
			(!f.Inlined || strings.Contains(f.Function, module.Demangle(call.function)))
	})
}

func compareWithAddr2line(t *testing.T, path string, count int) {
	space, m := moduletest.Load(t, path)
	symbols := symbolsOf(t, m)
	addrs := sample(symbols, count)
	require.NotEmpty(t, addrs)
	ours, theirs := lookUp(t, space, addrs), addr2line(t, "eu-addr2line", path, addrs)
	var withLines, inlined int
	var disputed []uint64
	for i, addr := range addrs {
		// A function has several names, and each tool prefers its own.
		outer := ours[i][len(ours[i])-1].Function
		require.True(t, slices.ContainsFunc(symbols, func(s elf.Symbol) bool {
			return addr-s.Value < s.Size && module.Demangle(strings.Split(s.Name, "@")[0]) == outer
		}), "%#x is not in %q", addr, outer)
		if !agree(ours[i], theirs[i]) {
			disputed = append(disputed, addr)
		}
		withLines, inlined = withLines+min(ours[i][0].Line, 1), inlined+len(ours[i])-1
	}
	// elfutils misses some inlined calls, and picks another unit where several claim a function.
	if len(disputed) > 0 {
		ours, theirs = lookUp(t, space, disputed), addr2line(t, "llvm-addr2line", path, disputed)
		for i, addr := range disputed {
			assert.True(t, agree(ours[i], theirs[i]), "%#x: %v, not %v", addr, ours[i], theirs[i])
		}
	}
	t.Logf("%s: %d addresses, %d with lines, %d inlined calls; %d were left to llvm-addr2line", path, len(addrs), withLines, inlined, len(disputed))
}

func TestMatchesAddr2line(t *testing.T) {
	compareWithAddr2line(t, moduletest.Library(t, "gcc", "libc.so.6"), testprog.Rounds(300))
	compareWithAddr2line(t, moduletest.Library(t, "g++", "libstdc++.so.6"), testprog.Rounds(100))
	for _, path := range moduletest.ExtraLibraries() {
		compareWithAddr2line(t, path, 1<<30)
	}
}

// An address that is looked up alone takes the short ways: past .debug_info for assembly, and past other inlined calls.
func TestLoneAddressesMatchAddr2line(t *testing.T) {
	path := moduletest.Library(t, "gcc", "libc.so.6")
	space, m := moduletest.Load(t, path)
	var addrs []uint64
	for _, name := range []string{"clone", "syscall", "vfork", "malloc", "pthread_cond_wait"} {
		addr, size, ok := m.Symbol(name)
		require.True(t, ok, name)
		addrs = append(addrs, addr+size/2)
	}
	for i, theirs := range addr2line(t, "eu-addr2line", path, addrs) {
		ours := lookUp(t, space, addrs[i:i+1])[0]
		assert.True(t, agree(ours, theirs), "%v, not %v", ours, theirs)
	}
}

// BenchmarkLargeLibrary looks up a stack's worth of addresses from a cold start, in
// $HANGWATCH_BENCH_LIBRARY or else in the library of Debian's librados2-dbg.
func BenchmarkLargeLibrary(b *testing.B) {
	path := os.Getenv("HANGWATCH_BENCH_LIBRARY")
	if path == "" {
		path = moduletest.Library(b, "gcc", "ceph/libceph-common.so.2")
	}
	_, m := moduletest.Load(b, path)
	addrs := sample(symbolsOf(b, m), 30)
	b.Run("hangwatch", func(b *testing.B) {
		for b.Loop() {
			space, _ := moduletest.Load(b, path)
			require.True(b, slices.ContainsFunc(lookUp(b, space, addrs), func(f []report.Frame) bool { return f[0].Line != 0 }), "no DWARF")
		}
	})
	b.Run("eu-addr2line", func(b *testing.B) {
		for b.Loop() {
			addr2line(b, "eu-addr2line", path, addrs)
		}
	})
}
