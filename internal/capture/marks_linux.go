package capture

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/lang/cpython"
	"github.com/hangwatch/hangwatch/internal/lang/pytorch"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/procpoll"
)

// maxFiles bounds the descriptors of a process that are looked at.
const maxFiles = 64

// Marks note how far a tree has got in ways that its output does not show.
type Marks struct {
	time      time.Time
	outputs   Outputs
	processes map[int]*processMark
}

// A processMark's counters include those of the children that it has reaped.
type processMark struct {
	procpoll.Process
	argv []string
	io   procfs.ProcIO
	// written counts each thread's own bytes.
	written map[int]uint64
	// childFaults rises with every child that is reaped.
	childFaults uint
	childCPU    time.Duration
	files       map[string]fileMark
	onTerminal  bool
	unflushed   string
	pools       map[int]cpython.PoolWork
	imports     cpython.Imports
	// collectives counts those that all ranks have finished.
	collectives int
}

type fileMark struct {
	position int64
	// link is its path under /proc.
	link              string
	writable, watched bool
}

// Taken is false for the zero value.
func (m Marks) Taken() bool { return m.processes != nil }

// Mark reads the marks of the outputs' tree, which cannot notice.
func Mark(modules *module.Set, outputs Outputs) Marks {
	const maxPeeks = 32
	sample, peeks := outputs.Tree, 0
	marks := Marks{time: time.Now(), outputs: outputs, processes: map[int]*processMark{}}
	for _, p := range firstLiving(sample) {
		proc, err := procfs.NewProc(p.PID)
		if err != nil {
			continue
		}
		m := &processMark{Process: p, argv: procfile.Cmdline(p.PID)}
		marks.processes[p.PID] = m
		m.readCounters(proc, sample.Time)
		m.readFiles(proc, outputs)
		hasRun := slices.ContainsFunc(p.Threads, func(t procpoll.Thread) bool { return t.StillSince.Equal(sample.Time) })
		if hasRun && peeks < maxPeeks {
			peeks++
			peek(modules, p.PID, func(space *module.Space, mem *memory.Cache) {
				python, _ := cpython.Read(space, mem)
				m.unflushed = outputs.unflushed(p.PID, space, mem, python)
				m.pools, m.imports = python.PoolWork(mem), python.Imports(mem)
				m.collectives = pytorch.Finished(space, mem)
			})
		}
	}
	return marks
}

func (m *processMark) readCounters(proc procfs.Proc, now time.Time) {
	const maxThreads = 64
	m.io, _ = proc.IO()
	if stat, err := proc.Stat(); err == nil {
		m.childFaults, m.childCPU = stat.CMinFlt, time.Duration(stat.CUTime+stat.CSTime)*procfile.Tick
	}
	m.written = map[int]uint64{}
	for _, t := range m.Threads {
		// Of many threads, only those that have just run are worth a read.
		if len(m.Threads) > maxThreads && !t.StillSince.Equal(now) {
			continue
		}
		if thread, err := proc.Thread(t.TID); err == nil && len(m.written) < maxThreads {
			io, _ := thread.IO()
			m.written[t.TID] = io.WChar
		}
	}
}

func (m *processMark) readFiles(proc procfs.Proc, outputs Outputs) {
	m.files = map[string]fileMark{}
	fds, _ := procfile.Numbers(procfile.Dir(m.PID)+"/fd", maxFiles)
	for _, fd := range fds {
		link := procfile.Descriptor(m.PID, fd)
		path, _ := os.Readlink(link)
		if fd == 1 {
			m.onTerminal = startsWithAny(path, "/dev/pts/", "/dev/tty")
		}
		if !strings.HasPrefix(path, "/") || startsWithAny(path, "/dev/", "/proc/", "/sys/") {
			continue
		}
		info, err := proc.FDInfo(strconv.Itoa(fd))
		if err != nil {
			continue
		}
		file := fileMark{link: link, writable: isWritable(m.PID, fd)}
		file.position, _ = strconv.ParseInt(info.Pos, 10, 64)
		if file.writable {
			stat, err := os.Stat(link)
			file.watched = err == nil && outputs.include(stat)
		}
		m.files[path] = file
	}
}

func startsWithAny(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
