package capture

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// mayWriteFiles reports whether the process, or its passing children, can have been making files.
func (c course) mayWriteFiles() bool {
	return rises(c, func(m *processMark) uint64 { return m.io.WChar }) || rises(c, func(m *processMark) uint { return m.childFaults })
}

// closedFiles finds the files that are opened, written and closed between two marks.
func (c course) closedFiles() []report.Sign {
	s := search{since: c.marks[0].time, middle: c.marks[1].time, open: c.last.files, outputs: c.marks[2].outputs, left: 4000}
	s.walk(c.last.folders())
	switch {
	case s.growing != "":
		return []report.Sign{{Text: "writing files in " + s.growing, Trend: report.TrendRising}}
	case s.changed != "":
		// One file over and over may be a heartbeat, a checkpoint or a log.
		trend, isNew := report.TrendWandering, true
		if s.changedSize > 0 && s.grown(c) {
			trend, isNew = trendOfFile(s.changed, s.changedSize)
		}
		if isNew {
			return []report.Sign{{Text: "writing " + s.changed, Trend: trend}}
		}
	case c.dirtiesUnseenFiles():
		return []report.Sign{{Text: "writing files"}}
	}
	return nil
}

// dirtiesUnseenFiles reports whether the process keeps filling a disk's cache, and not through the files that it holds open.
func (c course) dirtiesUnseenFiles() bool {
	kept := func(m *processMark) int64 { return int64(m.io.WriteBytes) - m.io.CancelledWriteBytes }
	elsewhere := func(m *processMark) int64 {
		bytes := int64(m.io.WChar)
		for _, file := range m.files {
			if file.writable {
				bytes -= file.position
			}
		}
		return bytes
	}
	return rises(c, kept) && rises(c, elsewhere)
}

// folders returns the working folder, and those that the command line names.
func (m *processMark) folders() (folders []string) {
	const maxWords = 32
	cwd, err := os.Readlink(procfile.Dir(m.PID) + "/cwd")
	if err != nil {
		return nil
	}
	for _, word := range m.argv[min(1, len(m.argv)):min(len(m.argv), maxWords)] {
		if _, value, isOption := strings.Cut(word, "="); isOption {
			word = value
		}
		if info, err := os.Stat(word); err == nil && info.IsDir() && filepath.IsAbs(word) {
			folders = append(folders, filepath.Clean(word))
		}
	}
	return append(folders, cwd)
}

// A search looks through a few folders, nearest first, for files that were written between the marks.
type search struct {
	since, middle time.Time
	open          map[string]fileMark
	outputs       Outputs
	// left is how many more entries may be read.
	left int

	// growing is a folder that got files both before and after the middle mark.
	growing string
	// changed is a file that was written after it.
	changed     string
	changedSize int64
}

func (s *search) walk(folders []string) {
	const deepest = 4
	for range deepest {
		var below []string
		for _, folder := range folders {
			// Everybody writes there.
			if isShared := folder == "/" || folder == os.TempDir(); !isShared && s.left > 0 && s.growing == "" {
				below = append(below, s.read(folder)...)
			}
		}
		folders = below
	}
}

// read returns the folders in a folder.
func (s *search) read(folder string) (below []string) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(s.left)
	s.left -= len(entries)
	early, late := false, false
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && entry.Name() != "__pycache__" {
			below = append(below, path)
		}
		if _, isOpen := s.open[path]; isOpen || !entry.Type().IsRegular() {
			continue
		}
		info, err := entry.Info()
		switch {
		case err != nil, info.ModTime().Before(s.since), info.ModTime().After(time.Now()), s.outputs.include(info):
		case info.ModTime().Before(s.middle):
			early = true
		default:
			late, s.changed, s.changedSize = true, path, info.Size()
		}
	}
	if early && late {
		s.growing = folder
	}
	return below
}

// grown reports whether the changed file can hold all that the process has written, as one that is added to would.
func (s *search) grown(c course) bool {
	return s.changedSize >= int64(c.last.io.WChar-c.first.io.WChar)
}
