package capture

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/procfile"
	"github.com/hangwatch/hangwatch/report"
)

const (
	maxSourceFile = 16 << 20
	maxSourceLine = 160
)

// The watched program names the file, so only what looks like source is quoted.
var sourceExtensions = []string{
	".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".cu", ".cuh", ".hip", ".go", ".py", ".pyx", ".rs", ".f", ".f90", ".zig",
}

// SourceLine returns the text of a frame's line in the process with that pid,
// or "" if the file is not at hand or has changed since the code was built.
func SourceLine(pid int, f report.Frame) string {
	if f.Line <= 0 || !slices.Contains(sourceExtensions, strings.ToLower(filepath.Ext(f.File))) {
		return ""
	}
	name := f.File
	if !filepath.IsAbs(name) {
		name = procfile.Dir(pid) + "/cwd/" + name
	}
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	source, err := file.Stat()
	if err != nil || !source.Mode().IsRegular() {
		return ""
	}
	if built, err := os.Stat(f.Module); err == nil && f.Language != "python" && source.ModTime().After(built.ModTime()) {
		return ""
	}
	lines := bufio.NewScanner(io.LimitReader(file, maxSourceFile))
	for n := 1; lines.Scan(); n++ {
		if n == f.Line {
			text := strings.TrimSpace(lines.Text())
			if len(text) > maxSourceLine {
				text = strings.ToValidUTF8(text[:maxSourceLine], "") + "..."
			}
			return text
		}
	}
	return ""
}
