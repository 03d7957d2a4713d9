//go:build linux

package goroutine

import (
	"bufio"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/binary/unwind"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// forEachGo runs a test with the go on PATH, and with each in HANGWATCH_TEST_GOS, a list like PATH.
func forEachGo(t *testing.T, test func(t *testing.T, toolchain string)) {
	for _, toolchain := range append(filepath.SplitList(os.Getenv("HANGWATCH_TEST_GOS")), "go") {
		t.Run(strings.ReplaceAll(toolchain, "/", "_"), func(t *testing.T) { test(t, toolchain) })
	}
}

// build compiles a program outside this module, whose go.mod an older toolchain would refuse.
func build(t testing.TB, toolchain, name string, env []string, flags ...string) string {
	t.Helper()
	source, err := filepath.Abs("testdata/" + name + ".go")
	require.NoError(t, err)
	exe := filepath.Join(t.TempDir(), name)
	cmd := exec.Command(testprog.Tool(t, toolchain), slices.Concat([]string{"build", "-o", exe}, flags, []string{source})...)
	cmd.Env = slices.Concat(os.Environ(), []string{"GO111MODULE=off", "GOROOT=", "CGO_ENABLED=1", "CC=gcc"}, env)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return exe
}

// A target is a process under test.
type target struct {
	pid    int
	stdin  io.Writer
	stdout *bufio.Reader
	space  *module.Space
	mem    *memory.Cache
}

func start(t testing.TB, argv ...string) *target {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	require.NoError(t, stdout.(*os.File).SetReadDeadline(time.Now().Add(testprog.Patience)))
	return &target{pid: cmd.Process.Pid, stdin: stdin, stdout: bufio.NewReader(stdout)}
}

// ask sends a line, and returns the answer up to a form feed.
func (p *target) ask(t testing.TB) string {
	t.Helper()
	_, err := fmt.Fprintln(p.stdin)
	require.NoError(t, err)
	answer, err := p.stdout.ReadString('\f')
	require.NoError(t, err)
	return answer
}

func (p *target) open(t testing.TB) {
	t.Helper()
	dir := fmt.Sprintf("/proc/%d", p.pid)
	maps, err := os.ReadFile(dir + "/maps")
	require.NoError(t, err)
	mem, err := os.Open(dir + "/mem")
	require.NoError(t, err)
	set := module.NewSet()
	t.Cleanup(func() {
		set.Close()
		mem.Close()
	})
	p.space, p.mem = set.Space(dir, module.ParseMaps(maps), mem), memory.NewCache(mem)
}

func (p *target) read(t testing.TB) []G {
	t.Helper()
	gs, err := Read(p.space, p.mem)
	require.NoError(t, err)
	return gs
}

// awaitRead waits until a thread reads standard input, and returns its id and its own stack.
func (p *target) awaitRead(t testing.TB) (tid int, frames []unwind.Frame) {
	t.Helper()
	var sp, pc uint64
	testprog.Until(t, "a thread reads standard input", func() bool {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", p.pid))
		return slices.ContainsFunc(files, func(file string) bool {
			text, _ := os.ReadFile(file)
			tid, _ = strconv.Atoi(filepath.Base(filepath.Dir(file)))
			var number, fd, other uint64
			_, err := fmt.Sscan(string(text), &number, &fd, &other, &other, &other, &other, &other, &sp, &pc)
			return err == nil && number == syscall.SYS_READ && fd == 0
		})
	})
	p.open(t)
	frames, _ = unwind.Stack(p.space, p.mem, unwind.FromSyscall(sp, pc))
	return tid, frames
}

func (p *target) symbolized(t testing.TB, frames []unwind.Frame) []report.Frame {
	return symbolize.New(symbolize.Options{}).Stacks(t.Context(), []symbolize.Stack{{Space: p.space, Frames: frames}})[0]
}

func (p *target) functions(t testing.TB, frames []unwind.Frame) (names []string) {
	for _, f := range p.symbolized(t, frames) {
		names = append(names, f.Function)
	}
	return names
}

// matching keeps the names that a pattern matches in full.
func matching(pattern string, names []string) []string {
	re := regexp.MustCompile("^(" + pattern + ")$")
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !re.MatchString(name) })
}

// A traced is a goroutine's wait and its calls in package main, as "function:line".
type traced struct {
	wait  string
	calls []string
}

func parseTraceback(text string) map[int]traced {
	header := regexp.MustCompile(`goroutine (\d+) \[([^,\]]+)`)
	call := regexp.MustCompile(`(?m)^(main\.\S+)\(.*\n.*\.go(:\d+)`)
	all := map[int]traced{}
	for block := range strings.SplitSeq(text, "\n\n") {
		m := header.FindStringSubmatch(block)
		g := traced{wait: m[2]}
		for _, c := range call.FindAllStringSubmatch(block, -1) {
			g.calls = append(g.calls, c[1]+c[2])
		}
		id, _ := strconv.Atoi(m[1])
		all[id] = g
	}
	return all
}

func TestGoroutinesAreThoseOfTheRuntimesTraceback(t *testing.T) {
	forEachGo(t, func(t *testing.T, toolchain string) {
		type variant struct {
			name  string
			flags []string
		}
		for _, v := range testprog.Sweep(2, []variant{ // PIE compiles the standard library anew
			{"plain", nil},
			{"stripped", []string{"-ldflags=-s -w"}},
			{"PIE", []string{"-ldflags=-s -w", "-buildmode=pie"}},
			{"external", []string{"-ldflags=-s -w -linkmode=external", "-buildmode=pie"}},
		}...) {
			t.Run(v.name, func(t *testing.T) {
				t.Parallel()
				checkParked(t, start(t, build(t, toolchain, "parked", nil, v.flags...)))
			})
		}
	})
}

func checkParked(t *testing.T, p *target) {
	const parked = 6
	var answer string
	for strings.Count(answer, "\ngoroutine ") != parked+1 || strings.Count(answer, "[runn") != 1 {
		answer = p.ask(t)
	}
	want := parseTraceback(answer)
	delete(want, 1)
	tid, thread := p.awaitRead(t)
	gs := p.read(t)

	main := gs[0]
	assert.Equal(t, []any{1, "syscall", tid, false}, []any{main.ID, main.State, main.TID, main.System})
	assert.Equal(t, thread, Splice(thread, main))
	assert.Equal(t, p.functions(t, thread), p.functions(t, Splice(thread[:3], main)))

	var never uint64
	_, err := fmt.Sscan(answer, &never)
	require.NoError(t, err)
	got := map[int]traced{}
	for _, g := range gs[1:] {
		if g.System {
			continue
		}
		assert.Equal(t, "waiting", g.State)
		assert.Zero(t, g.TID)
		seen := traced{wait: g.WaitReason}
		for _, f := range p.symbolized(t, g.Frames) {
			if strings.HasPrefix(f.Function, "main.") {
				seen.calls = append(seen.calls, fmt.Sprintf("%s:%d", f.Function, f.Line))
			}
		}
		got[g.ID] = seen
		switch g.WaitReason {
		case "chan receive":
			assert.Equal(t, []uint64{never}, g.Channels)
		case "select":
			assert.Len(t, g.Channels, 2)
			assert.Contains(t, g.Channels, never)
		}
	}
	assert.Equal(t, want, got)
	assert.Greater(t, len(gs), parked+1, "the runtime's own goroutines are listed too")
}

func TestSpliceAcrossCgo(t *testing.T) {
	const pattern = `wait_in_c|runtime\.asmcgocall|main\.(wait|callback|main)|runtime\.goexit`
	forEachGo(t, func(t *testing.T, toolchain string) {
		exe := build(t, toolchain, "foreign", nil)
		for route, want := range map[string]string{
			"call":     "wait_in_c runtime.asmcgocall main.wait main.main runtime.goexit",
			"callback": "wait_in_c runtime.asmcgocall main.wait main.callback main.main runtime.goexit",
			"thread":   "wait_in_c",
		} {
			p := start(t, exe, route)
			tid, frames := p.awaitRead(t)
			for _, g := range p.read(t) {
				if g.TID == tid {
					frames = Splice(frames, g)
				}
			}
			assert.Equal(t, want, strings.Join(matching(pattern, p.functions(t, frames)), " "), route)
		}
	})
}

func TestOwnProcess(t *testing.T) {
	self := &target{pid: os.Getpid()}
	self.open(t)
	done := make(chan []G)
	go func() {
		var gs []G
		// Until the test's goroutine has parked, two goroutines are busy.
		for busy := 0; busy != 1; {
			gs, _ = Read(self.space, self.mem)
			busy = len(slices.DeleteFunc(slices.Clone(gs), func(g G) bool { return g.System || g.State == "waiting" && g.Frames != nil }))
			if gs == nil {
				break
			}
		}
		done <- gs
	}()
	gs := <-done
	i := slices.IndexFunc(gs, func(g G) bool {
		return len(matching(`.*\.TestOwnProcess|testing\.tRunner`, self.functions(t, g.Frames))) == 2
	})
	require.GreaterOrEqual(t, i, 0)
	assert.Equal(t, "chan receive", gs[i].WaitReason)
}

func TestMovingGoroutinesGetOnlyCallsThatHappen(t *testing.T) {
	p := start(t, build(t, "go", "busy", nil))
	p.ask(t)
	p.open(t)
	for range 200 {
		gs := slices.DeleteFunc(p.read(t), func(g G) bool { return g.System })
		require.Len(t, gs, 2)
		for _, g := range gs {
			calls := strings.Join(matching(`main\..*|runtime\.chan(send|recv)`, p.functions(t, g.Frames)), " ")
			require.NotRegexp(t, "chansend main.take|chanrecv main.give", calls)
		}
	}
}

func TestCrowdIsCut(t *testing.T) {
	p := start(t, build(t, "go", "parked", nil), strconv.Itoa(Max))
	p.ask(t)
	p.open(t)
	gs, err := Read(p.space, p.mem)
	require.ErrorIs(t, err, ErrCut)
	require.Len(t, gs, Max)
	assert.Equal(t, 1, gs[0].ID)
}

func TestOtherProgramIsNotGo(t *testing.T) {
	p := start(t, "sh", "-c", `printf '\f'; read a; read b`)
	p.ask(t)
	p.open(t)
	assert.Nil(t, p.read(t))
}

func TestUnreadableRuntimeNamesTheVersion(t *testing.T) {
	self := &target{pid: os.Getpid()}
	self.open(t)
	_, err := Read(self.space, memory.NewCache(nil))
	assert.Regexp(t, `^go1\.\d+`, err)
}

func TestReferencesOnBothMachines(t *testing.T) {
	for _, arch := range []string{"amd64", "arm64"} {
		if arch != runtime.GOARCH && !testprog.All() {
			continue // it compiles the standard library anew
		}
		file, err := elf.Open(build(t, "go", "busy", []string{"GOARCH=" + arch, "CGO_ENABLED=0"}))
		require.NoError(t, err)
		defer file.Close()
		symbols, err := file.Symbols()
		require.NoError(t, err)
		named := func(name string) elf.Symbol {
			return symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })]
		}
		for function, variable := range map[string]string{
			"runtime.allgadd": "runtime.allgs", "runtime.goroutineheader": "runtime.waitReasonStrings",
		} {
			fn, text := named(function), file.Section(".text")
			code := make([]byte, fn.Size)
			_, err := text.ReadAt(code, int64(fn.Value-text.Addr))
			require.NoError(t, err)
			assert.Contains(t, references(file.Machine, code, fn.Value), named(variable).Value, "%s on %s", variable, arch)
		}
	}
}

func FuzzReferences(f *testing.F) {
	f.Add([]byte{0x48, 0x8d, 0x05, 0xf0, 0xff, 0xff, 0xff})
	f.Add([]byte{0x00, 0x00, 0x00, 0xb0, 0x00, 0x20, 0x00, 0x91})
	f.Fuzz(func(t *testing.T, code []byte) {
		const entry = 1 << 40
		for _, machine := range []elf.Machine{elf.EM_X86_64, elf.EM_AARCH64} {
			for _, addr := range references(machine, code, entry) {
				assert.InDelta(t, entry, addr, 1<<33)
			}
			assert.LessOrEqual(t, len(calls(machine, code, entry))+len(fieldLoads(machine, code)), 2*len(code))
			assert.False(t, len(code) == 0 && returnsAtOnce(machine, code))
		}
	})
}

func BenchmarkReadCrowd(b *testing.B) {
	p := start(b, build(b, "go", "parked", nil), strconv.Itoa(Max-100))
	p.ask(b)
	p.open(b)
	for b.Loop() {
		Link(p.read(b))
	}
}
