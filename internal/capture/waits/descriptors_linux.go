package waits

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// Bounds on the search for the other end of a descriptor.
const (
	maxDescriptors = 16384 // of one process
	searchTime     = 250 * time.Millisecond
)

// A direction is the mode bit that /proc gives to a descriptor open for it.
type direction uint32

const (
	reading direction = unix.S_IRUSR
	writing direction = unix.S_IWUSR
)

type fdWait struct {
	fd        int
	direction direction
}

type descriptor struct {
	openFile
	path string // under /proc
}

// descriptors holds those of many processes, by what they lead to.
type descriptors struct {
	byTarget map[string][]descriptor
	cut      bool
}

func list(dirs map[int]string) descriptors {
	all := descriptors{byTarget: map[string][]descriptor{}}
	deadline := time.Now().Add(searchTime)
	for pid, dir := range dirs {
		if time.Now().After(deadline) {
			all.cut = true
			break
		}
		fds, cut := procfile.Numbers(dir+"/fd", maxDescriptors)
		all.cut = all.cut || cut
		for _, fd := range fds {
			path := dir + "/fd/" + strconv.Itoa(fd)
			if target, err := os.Readlink(path); err == nil {
				all.byTarget[target] = append(all.byTarget[target], descriptor{openFile{pid, fd}, path})
			}
		}
	}
	return all
}

func (s *Scene) listInside() descriptors {
	all := list(s.dirs)
	for _, dir := range s.dirs {
		all.cut = all.cut || unix.Access(dir+"/fd", unix.R_OK) != nil
	}
	return all
}

func (s *Scene) listOutside() descriptors {
	pids, _ := procfile.Numbers("/proc", procfile.MaxPID)
	dirs := map[int]string{}
	for _, pid := range pids {
		if s.dirs[pid] == "" {
			dirs[pid] = procfile.Dir(pid)
		}
	}
	return list(dirs)
}

// holders returns the processes that have target open in a way that keep accepts.
func (d descriptors) holders(target string, keep func(descriptor) bool) []int {
	var pids []int
	for _, open := range d.byTarget[target] {
		if keep(open) {
			pids = append(pids, open.pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

func (way direction) allows(d descriptor) bool {
	var stat unix.Stat_t
	return unix.Lstat(d.path, &stat) == nil && direction(stat.Mode)&way != 0
}

func anyDescriptor(descriptor) bool { return true }

// Devices returns the paths under /dev that the tree has open.
func (s *Scene) Devices() []string {
	var paths []string
	for target := range s.inside().byTarget {
		if strings.HasPrefix(target, "/dev/") {
			paths = append(paths, target)
		}
	}
	return paths
}

func describe(pid int) string {
	stat, _ := procfile.ReadStat(pid)
	return fmt.Sprintf("%s (pid %d)", stat.Name, pid)
}

func (c call) fdPath(fd int) string { return c.dirs[c.PID] + "/fd/" + strconv.Itoa(fd) }

func (c call) link(fd int) string {
	target, err := os.Readlink(c.fdPath(fd))
	if err != nil {
		return "descriptor " + strconv.Itoa(fd)
	}
	return target
}

func fdinfo(fdPath string) []byte {
	text, _ := procfile.Read(strings.Replace(fdPath, "/fd/", "/fdinfo/", 1))
	return text
}

func (c call) pidOfFD(fd int) int {
	pid, _ := strconv.Atoi(procfile.Field(fdinfo(c.fdPath(fd)), "Pid"))
	return pid
}

// OfDescriptor returns the wait of a goroutine or task that is parked until p can read from fd, or write to it.
func (s *Scene) OfDescriptor(p *Process, fd int, writes bool) *report.Wait {
	w := fdWait{fd, reading}
	if writes {
		w.direction = writing
	}
	wait := call{Scene: s, Process: p}.descriptor(w)
	wait.Confirmed = false // its runtime may have a deadline
	return wait
}

// blockedOnDescriptor returns the wait of a thread whose call has a descriptor as its first argument.
func (c call) blockedOnDescriptor(tid int, way direction) *report.Wait {
	fd := int(int32(c.Args[0]))
	if c.wasClosed(tid, fd) {
		return &report.Wait{Kind: report.WaitClosed, Object: "descriptor " + strconv.Itoa(fd)}
	}
	return c.descriptor(fdWait{fd, way})
}

// wasClosed reports whether the descriptor is gone, or its number given to something else, while the thread is still in the call.
func (c call) wasClosed(tid, fd int) bool {
	dir := procfile.Dir(tid)
	target, err := os.Readlink(dir + "/fd/" + strconv.Itoa(fd))
	needsSocket := strings.HasPrefix(c.Name, "accept") || strings.HasPrefix(c.Name, "recv")
	reused := err == nil && needsSocket && !strings.HasPrefix(target, "socket:")
	if !reused && !errors.Is(err, os.ErrNotExist) {
		return false
	}
	text, _ := procfile.Read(dir + "/syscall")
	now, ok := procfile.ParseSyscall(text)
	return ok && !now.Running && now.Args == c.Args
}

func (c call) descriptor(w fdWait) *report.Wait {
	wait, ok := c.fds[w]
	if !ok {
		if c.fds == nil {
			c.fds = map[fdWait]report.Wait{}
		}
		wait = c.resolve(w)
		if len(wait.Processes) > maxHolders {
			wait.Processes, wait.Confirmed = wait.Processes[:maxHolders], false
		}
		c.fds[w] = wait
	}
	return &wait
}

func (c call) resolve(w fdWait) report.Wait {
	target := c.link(w.fd)
	wait := report.Wait{Kind: report.WaitFile, Object: target}
	terminal := strings.HasPrefix(target, "/dev/pts/") || strings.HasPrefix(target, "/dev/tty") || target == "/dev/console"
	switch {
	case strings.HasPrefix(target, "socket:"):
		wait = c.socket(target, w.direction)
	case strings.HasPrefix(target, "pipe:"), c.isFIFO(w.fd):
		wait = c.pipe(target, w.direction)
	case strings.Contains(target, "pidfd"):
		if pid := c.pidOfFD(w.fd); c.dirs[pid] != "" {
			wait = report.Wait{Kind: report.WaitChild, Processes: []int{pid}}
		}
	case strings.HasPrefix(target, "anon_inode:"):
		wait = report.Wait{Kind: report.WaitPoll, Object: strings.Trim(strings.TrimPrefix(target, "anon_inode:"), "[]")}
	}
	fedByTree := slices.ContainsFunc(wait.Processes, func(pid int) bool { return pid != c.PID })
	isStdinStream := w.fd == 0 && wait.Kind != report.WaitFile
	isInput := terminal || isStdinStream
	if w.direction == reading && isInput && !fedByTree {
		wait.Kind = report.WaitStdin
	}
	return wait
}

func (c call) isFIFO(fd int) bool {
	var stat unix.Statx_t // which, unlike stat, need not ask a file server
	err := unix.Statx(unix.AT_FDCWD, c.fdPath(fd), unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return err == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO
}

type pipeEnd struct {
	target string
	way    direction
}

func (s *Scene) pipe(target string, way direction) report.Wait {
	find, _ := s.pipes.LoadOrStore(pipeEnd{target, way}, sync.OnceValue(func() report.Wait { return s.findPipe(target, way) }))
	return find.(func() report.Wait)()
}

func (s *Scene) findPipe(target string, way direction) report.Wait {
	wait, otherEnd := report.Wait{Kind: report.WaitPipeRead, Object: target}, writing
	if way == writing {
		wait.Kind, otherEnd = report.WaitPipeWrite, reading
	}
	wait.Processes = s.inside().holders(target, otherEnd.allows)
	for _, pid := range s.outside().holders(target, otherEnd.allows) {
		wait.Outsiders = append(wait.Outsiders, describe(pid))
	}
	// Where an outsider holds even our end, the pipe came from outside, and so may holders that we cannot see.
	foreign := len(s.outside().byTarget[target]) > 0
	wait.Confirmed = strings.HasPrefix(target, "pipe:") && !foreign && !s.inside().cut && !s.outside().cut
	return wait
}
