package source

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/system/clock"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

const (
	maxSourceFile = 16 << 20
	maxSourceLine = 160
	// readTime bounds the reading of one file, which may lie on a dead mount.
	readTime = 100 * time.Millisecond
)

// The watched program names the file, so only what looks like source is quoted.
var sourceExtensions = []string{
	".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".cu", ".cuh", ".hip", ".go", ".py", ".pyx", ".rs", ".f", ".f90", ".zig",
}

// Quote adds the text of the lines that the culprits are on, and the name of a Catch2 test.
func Quote(rep *report.Report) {
	const most = 8
	quoted := 0
	for _, p := range rep.Processes {
		for i := range p.Threads {
			t := &p.Threads[i]
			if frames := t.Frames; rep.Test == "" && t.TID == p.PID && slices.ContainsFunc(frames, inCatch) {
				rep.Test, _ = stall.Within(readTime, func() string { return catchTest(p.PID, frames) })
			}
			user := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.User })
			if !t.Blamed || user < 0 || quoted == most {
				continue
			}
			quoted++
			frame := t.Frames[user]
			t.Frames = slices.Clone(t.Frames)
			t.Frames[user].Source, _ = stall.Within(readTime, func() string { return lineOf(p.PID, frame) })
		}
	}
	if rep.GPU != nil {
		quoteKernels(rep.PID, rep.GPU.Kernels)
	}
}

// quoteKernels adds the line of each of the first kernels' most telling group of threads.
func quoteKernels(pid int, kernels []report.Kernel) {
	const most = 2
	for _, k := range kernels[:min(len(kernels), most)] {
		if len(k.Stacks) == 0 {
			continue
		}
		frames := k.Stacks[0].Frames
		if user := slices.IndexFunc(frames, func(f report.Frame) bool { return f.User }); user >= 0 {
			frame := frames[user]
			frames[user].Source, _ = stall.Within(readTime, func() string { return lineOf(pid, frame) })
		}
	}
}

func inCatch(f report.Frame) bool { return strings.HasPrefix(f.Function, "Catch::") }

// lineOf returns the text of a frame's line in the process with that pid,
// or "" if the file is not at hand or has changed since the code was built.
func lineOf(pid int, f report.Frame) (text string) {
	readSource(pid, f, func(line string) { text = line })
	if text = strings.TrimSpace(text); len(text) > maxSourceLine {
		text = strings.ToValidUTF8(text[:maxSourceLine], "") + "..."
	}
	return text
}

// catchTest names the Catch2 test on a stack. Its function is only numbered, so the name is read from the source.
func catchTest(pid int, frames []report.Frame) (name string) {
	i := slices.IndexFunc(frames, func(f report.Frame) bool {
		return strings.Contains(f.Function, "C_A_T_C_H") || strings.Contains(f.Function, "CATCH2_INTERNAL_TEST")
	})
	if i < 0 {
		return ""
	}
	declared := false
	readSource(pid, frames[i], func(line string) {
		macro, _, _ := strings.Cut(strings.TrimSpace(line), "(")
		declared = declared || strings.Contains(macro, "TEST_CASE") || strings.HasPrefix(macro, "SCENARIO")
		if quote := strings.IndexByte(line, '"'); declared && quote >= 0 {
			literal, _ := strconv.QuotedPrefix(line[quote:])
			name, _ = strconv.Unquote(literal)
			declared = false
		}
	})
	return name
}

// readSource visits the lines of a frame's file up to its own, and then "" if the file is shorter.
func readSource(pid int, f report.Frame, visit func(line string)) {
	if f.Line <= 0 || !slices.Contains(sourceExtensions, strings.ToLower(filepath.Ext(f.File))) {
		return
	}
	file, err := open(pid, f)
	if err != nil {
		return
	}
	defer file.Close()
	source, err := file.Stat()
	if err != nil || !source.Mode().IsRegular() {
		return
	}
	if f.Language != "python" && mayHaveChanged(pid, f.Module, source.ModTime()) {
		return
	}
	lines := bufio.NewScanner(io.LimitReader(file, maxSourceFile))
	for range f.Line {
		more := lines.Scan()
		if visit(lines.Text()); !more {
			return
		}
	}
}

// open opens a frame's source as its process sees it. Compiled code may come from outside
// its container, so its source is also looked for here, as is that of a process that has gone.
func open(pid int, f report.Frame) (*os.File, error) {
	const flags = os.O_RDONLY | unix.O_NONBLOCK
	if !filepath.IsAbs(f.File) {
		return os.OpenFile(procfile.Dir(pid)+"/cwd/"+f.File, flags, 0)
	}
	root := procfile.Dir(pid) + "/root"
	file, err := os.OpenFile(root+f.File, flags, 0)
	if err == nil {
		return file, nil
	}
	_, rootErr := os.Stat(root)
	if isAlive := rootErr == nil; isAlive && f.Language == "python" {
		return nil, err
	}
	return os.OpenFile(f.File, flags, 0)
}

// mayHaveChanged reports whether a source that was last edited then may not be the one from which the loaded binary was built.
func mayHaveChanged(pid int, binary string, edited time.Time) bool {
	built, err := os.Stat(procfile.Dir(pid) + "/root" + binary)
	if err != nil { // the maps of a process in a chroot have our paths
		built, err = os.Stat(binary)
	}
	if err != nil {
		return false
	}
	if edited.After(built.ModTime()) {
		return true
	}
	// An older file is the loaded one, which saves reading the maps of a process with many threads.
	if stat, _ := procfile.ReadStat(pid); time.Since(built.ModTime()) > clock.SinceBoot()-stat.Started {
		return false
	}
	maps, _ := procfile.Read(procfile.Dir(pid) + "/maps")
	return slices.ContainsFunc(module.ParseMaps(maps), func(m module.Mapping) bool { return m.Deleted && m.Path == binary })
}
