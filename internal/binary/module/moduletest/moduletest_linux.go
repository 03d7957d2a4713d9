package moduletest

import (
	"bufio"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// A Process is a program that has said that it is about to hang.
type Process struct {
	Cmd *exec.Cmd
	// Dir is its folder in /proc.
	Dir string
	Mem *os.File
	// Said is what it printed before the line "ready".
	Said string
}

// Start runs a program until it prints "ready". It is killed when the test ends.
func Start(t testing.TB, argv ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(argv[0], argv[1:]...)}
	out, err := p.Cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.Cmd.Start())
	t.Cleanup(p.Kill)
	lines := bufio.NewScanner(out)
	for lines.Scan() && lines.Text() != "ready" {
		p.Said += lines.Text() + "\n"
	}
	require.Equal(t, "ready", lines.Text(), "%v ended early", argv)
	p.Dir = fmt.Sprint("/proc/", p.Cmd.Process.Pid)
	p.Mem, err = os.Open(p.Dir + "/mem")
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Mem.Close() })
	return p
}

// Kill ends the process and waits for it.
func (p *Process) Kill() {
	_ = p.Cmd.Process.Kill()
	_ = p.Cmd.Wait()
}

// Mappings returns its mappings as they are now.
func (p *Process) Mappings(t testing.TB) []module.Mapping {
	t.Helper()
	text, err := os.ReadFile(p.Dir + "/maps")
	require.NoError(t, err)
	return module.ParseMaps(text)
}

// Space returns its address space, in a set of its own.
func (p *Process) Space(t testing.TB) *module.Space {
	t.Helper()
	return NewSet(t).Space(p.Dir, p.Mappings(t), p.Mem)
}

// Asleep waits until the main thread blocks, and returns its system call's arguments, sp and pc.
// For a program that has said "reads" it waits for a read, as Go's scheduler may block it before that.
func (p *Process) Asleep(t testing.TB) (args []uint64, sp, pc uint64) {
	t.Helper()
	var fields []string
	testprog.Until(t, "the program blocks", func() bool {
		text, _ := os.ReadFile(p.Dir + "/syscall")
		fields = strings.Fields(string(text))
		if len(fields) != 9 {
			return false
		}
		return p.Said != "reads\n" || fields[0] == strconv.Itoa(syscall.SYS_READ)
	})
	words := Numbers(t, fields[1:])
	return words[:6], words[6], words[7]
}

// Numbers parses numbers as C spells them.
func Numbers(t testing.TB, fields []string) []uint64 {
	t.Helper()
	words := make([]uint64, len(fields))
	for i, field := range fields {
		var err error
		words[i], err = strconv.ParseUint(field, 0, 64)
		require.NoError(t, err)
	}
	return words
}

// NewSet returns a set that is closed when the test ends.
func NewSet(t testing.TB) *module.Set {
	set := module.NewSet()
	t.Cleanup(set.Close)
	return set
}

// CodeOf returns the mapping that a file's code would have with no bias.
func CodeOf(t testing.TB, path string) module.Mapping {
	t.Helper()
	f, err := elf.Open(path)
	require.NoError(t, err)
	defer f.Close()
	for _, p := range f.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 {
			return module.Mapping{Start: p.Vaddr, End: p.Vaddr + p.Memsz, Offset: p.Off, Perms: "r-xp", Path: path}
		}
	}
	require.FailNow(t, path+" has no code")
	return module.Mapping{}
}

// Load returns a space that holds only a file's code, with no bias, and its module.
func Load(t testing.TB, path string) (*module.Space, *module.Module) {
	t.Helper()
	code := CodeOf(t, path)
	space := NewSet(t).Space("", []module.Mapping{code}, nil)
	m, err := space.Module(code.Start)
	require.NoError(t, err)
	return space, m
}

// Library returns the path of a library that a compiler would link.
func Library(t testing.TB, compiler, name string) string {
	t.Helper()
	path := strings.TrimSpace(testprog.Run(t, compiler, "-print-file-name="+name))
	if path == name {
		testprog.Missing(t, compiler+" has no "+name)
	}
	return path
}

// ExtraLibraries returns the files named in HANGWATCH_TEST_LIBRARIES, which
// are compared whole with other tools' results.
func ExtraLibraries() []string { return strings.Fields(os.Getenv("HANGWATCH_TEST_LIBRARIES")) }
