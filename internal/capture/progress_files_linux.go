package capture

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// mayWriteFiles reports whether the process, or its passing children, can have been making files.
func (c course) mayWriteFiles() bool {
	const wakeup = 8 // the bytes that wake an event loop
	first, last := c.first.io, c.last.io
	onlyWakes := last.WChar-first.WChar <= wakeup*(last.SyscW-first.SyscW) && last.WriteBytes == first.WriteBytes
	writes := rises(c, func(m *processMark) uint64 { return m.io.WChar }) && !onlyWakes
	return writes || rises(c, func(m *processMark) uint { return m.childFaults })
}

// closedFiles finds the files that are opened, written and closed between two marks.
// Other jobs write in the same folders, so a file counts only if the process can have written it.
func (c course) closedFiles() []report.Sign {
	last := c.marks[len(c.marks)-1]
	s := search{since: c.marks[0].time, open: c.last.files, outputs: last.outputs, left: 4000}
	s.walk(c.last.folders())
	wrote, dirtied := c.last.wroteElsewhere()-c.first.wroteElsewhere(), c.last.io.WriteBytes > c.first.io.WriteBytes
	files := slices.DeleteFunc(s.written, func(f writtenFile) bool { return f.size > 0 && wrote <= 0 })
	files = withoutOpenFiles(files)
	if folder, size := growingFolder(files, c.marks[1].time); folder != "" {
		// The first file may have been begun before the first mark.
		fits, leftNoTrace := size <= 2*max(wrote, 0), size > 0 && !dirtied && countsDirtyPages(folder)
		if fits && !leftNoTrace {
			return []report.Sign{{Text: "writing files in " + folder, Trend: report.TrendRising}}
		}
	} else if i := slices.IndexFunc(files, func(f writtenFile) bool { return !f.time.Before(c.marks[1].time) }); i >= 0 {
		// One file over and over may be a heartbeat, a checkpoint or a log.
		trend, isNew := report.TrendWandering, true
		if file := files[i]; file.size > 0 && file.size >= wrote {
			if text, isText := tailOf(file.path, file.size); isText {
				trend, isNew = output.TrendOf(text)
			}
		}
		if isNew {
			return []report.Sign{{Text: "writing " + files[i].path, Trend: trend}}
		}
		return nil
	}
	if c.dirtiesUnseenFiles() {
		return []report.Sign{{Text: "writing files"}}
	}
	return nil
}

// wroteElsewhere counts the bytes that it has not written to the files that it holds open.
func (m *processMark) wroteElsewhere() int64 {
	bytes := int64(m.io.WChar)
	for _, file := range m.files {
		if file.writable {
			bytes -= file.position
		}
	}
	return bytes
}

// dirtiesUnseenFiles reports whether the process keeps filling a disk's cache, and not through the files that it holds open.
func (c course) dirtiesUnseenFiles() bool {
	kept := func(m *processMark) int64 { return int64(m.io.WriteBytes) - m.io.CancelledWriteBytes }
	// Counts and positions are read a moment apart, so a small part of a stream of writes may seem to go elsewhere.
	elsewhere, all := c.last.wroteElsewhere()-c.first.wroteElsewhere(), int64(c.last.io.WChar-c.first.io.WChar)
	return rises(c, kept) && rises(c, (*processMark).wroteElsewhere) && elsewhere >= all/2
}

// countsDirtyPages reports whether writing in a folder is known to show in a process's write_bytes.
func countsDirtyPages(folder string) bool {
	var fs unix.Statfs_t
	known := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}
	return unix.Statfs(folder, &fs) == nil && slices.Contains(known, uint32(fs.Type))
}

// withoutOpenFiles leaves out those that any process holds open, as another job does its log.
func withoutOpenFiles(files []writtenFile) []writtenFile {
	const maxDescriptors = 20_000
	if len(files) == 0 {
		return nil
	}
	open, left := map[string]bool{}, maxDescriptors
	pids, _ := procfile.Numbers("/proc", maxDescriptors)
	for _, pid := range slices.Backward(pids) { // young ones first
		fds, _ := procfile.Numbers(procfile.Dir(pid)+"/fd", min(left, maxFiles))
		for _, fd := range fds {
			path, _ := os.Readlink(procfile.Descriptor(pid, fd))
			open[path] = true
		}
		if left -= len(fds); left <= 0 {
			break
		}
	}
	return slices.DeleteFunc(files, func(f writtenFile) bool { return open[f.path] })
}

// growingFolder finds one that got files both before and after a time, in itself or just below, and adds up their sizes.
func growingFolder(files []writtenFile, middle time.Time) (folder string, size int64) {
	early, late, sizes := map[string]bool{}, map[string]bool{}, map[string]int64{}
	for _, f := range files {
		for _, folder := range f.folders() {
			early[folder], late[folder] = early[folder] || f.time.Before(middle), late[folder] || !f.time.Before(middle)
			sizes[folder] += f.size
		}
	}
	for level := range 2 {
		for _, f := range files {
			if folder := f.folders()[level]; early[folder] && late[folder] {
				return folder, sizes[folder]
			}
		}
	}
	return "", 0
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

type writtenFile struct {
	path string
	size int64
	time time.Time
}

func (f writtenFile) folders() [2]string {
	folder := filepath.Dir(f.path)
	return [2]string{folder, filepath.Dir(folder)}
}

// A search looks through a few folders, nearest first, for files that were written between the marks.
type search struct {
	since   time.Time
	open    map[string]fileMark
	outputs Outputs
	// left is how many more entries may be read.
	left    int
	written []writtenFile
}

func (s *search) walk(folders []string) {
	const deepest = 4
	seen := map[string]bool{}
	for range deepest {
		var below []string
		for _, folder := range folders {
			// Everybody writes there.
			if isShared := folder == "/" || folder == os.TempDir(); !isShared && s.left > 0 && !seen[folder] {
				seen[folder] = true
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
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") && entry.Name() != "__pycache__" {
			below = append(below, path)
		}
		if _, isOpen := s.open[path]; isOpen || !entry.Type().IsRegular() {
			continue
		}
		info, err := entry.Info()
		if err == nil && !info.ModTime().Before(s.since) && !info.ModTime().After(time.Now()) && !s.outputs.include(info) {
			s.written = append(s.written, writtenFile{path, info.Size(), info.ModTime()})
		}
	}
	return below
}
