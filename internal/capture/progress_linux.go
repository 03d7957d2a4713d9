package capture

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
)

// Marks note how far a tree has got in ways that its output does not show.
type Marks map[markKey]mark

type markKey struct {
	pid  int
	what string // a file's path, or one of the two below
}

const (
	bufferMark   = "buffer"
	terminalMark = "terminal"
)

type mark struct {
	position int64
	line     string
	path     string // under /proc, of a file that is open for writing
}

// Mark reads the marks of a sample's processes, which cannot notice.
func Mark(modules *module.Set, sample *procpoll.Sample) Marks {
	const maxProcesses, maxFiles = 32, 64
	marks := Marks{}
	for _, p := range sample.Processes[:min(len(sample.Processes), maxProcesses)] {
		dir := procfile.Dir(p.PID)
		fds, _ := procfile.Numbers(dir+"/fd", maxFiles)
		for _, fd := range fds {
			marks.addFile(p.PID, fd)
		}
		if slices.ContainsFunc(p.Threads, func(t procpoll.Thread) bool { return t.StillSince.Equal(sample.Time) }) {
			_ = memory.Guard(func() { marks.addBuffer(modules, p.PID) })
		}
	}
	return marks
}

func (marks Marks) addFile(pid, fd int) {
	dir, name := procfile.Dir(pid), strconv.Itoa(fd)
	target, _ := os.Readlink(dir + "/fd/" + name)
	if fd == 1 && (strings.HasPrefix(target, "/dev/pts/") || strings.HasPrefix(target, "/dev/tty")) {
		io, _ := procfile.Read(dir + "/io")
		written, _ := strconv.ParseInt(procfile.Field(io, "wchar"), 10, 64)
		marks[markKey{pid, terminalMark}] = mark{position: written}
	}
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "/dev/") || strings.HasPrefix(target, "/proc/") || strings.HasPrefix(target, "/sys/") {
		return
	}
	info, _ := procfile.Read(dir + "/fdinfo/" + name)
	m := mark{}
	m.position, _ = strconv.ParseInt(procfile.Field(info, "pos"), 10, 64)
	if flags, _ := strconv.ParseInt(procfile.Field(info, "flags"), 8, 64); flags&unix.O_ACCMODE != unix.O_RDONLY {
		m.path = dir + "/fd/" + name
	}
	marks[markKey{pid, target}] = m
}

func (marks Marks) addBuffer(modules *module.Set, pid int) {
	file := &memoryFile{path: procfile.Dir(pid) + "/mem", keep: true}
	maps, _ := procfile.Read(procfile.Dir(pid) + "/maps")
	if file.open() != nil {
		return
	}
	defer file.close()
	space, mem := modules.Space(procfile.Dir(pid), module.ParseMaps(maps), file), memory.NewCache(file)
	defer space.Hold()()
	python, _ := cpython.Read(space, mem)
	if _, line := lastLines(unflushed(space, mem, python)); line != "" {
		marks[markKey{pid, bufferMark}] = mark{line: line}
	}
}

// lastLines returns the last two whole lines of text.
func lastLines(text string) (before, last string) {
	lines := strings.Split("\n\n"+text, "\n")
	return lines[len(lines)-3], lines[len(lines)-2]
}

// Progress describes something that advanced from each of the marks to the
// next, or returns "". Terminals count only if the output was not watched.
func Progress(watched bool, first, second, third Marks) string {
	best := ""
	for key, c := range third {
		a, inFirst := first[key]
		b, inSecond := second[key]
		advanced, found := a.position < b.position && b.position < c.position, ""
		switch {
		case !inFirst || !inSecond:
		case key.what == bufferMark:
			if !output.SameLine(a.line, b.line) && !output.SameLine(b.line, c.line) && !output.SameLine(a.line, c.line) {
				found = "printing new lines into stdio's buffer"
			}
		case key.what == terminalMark:
			if advanced && !watched {
				found = "writing to the terminal (whether it repeats itself was not seen)"
			}
		case advanced && c.path == "":
			found = fmt.Sprintf("reading on through %s", key.what)
		case advanced && !repeatsALine(c):
			found = fmt.Sprintf("writing %s", key.what)
		}
		best = max(best, found) // any will do, but always the same one
	}
	return best
}

func repeatsALine(m mark) bool {
	file, err := os.OpenFile(m.path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	tail := make([]byte, min(m.position, 2048))
	n, _ := file.ReadAt(tail, m.position-int64(len(tail)))
	before, last := lastLines(string(tail[:n]))
	return last != "" && output.SameLine(before, last)
}
