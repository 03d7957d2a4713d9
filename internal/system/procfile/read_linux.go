package procfile

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxSize bounds every read; the maps of a process at the kernel's limit fit.
const maxSize = 32 << 20

// MaxPID is above every process id.
const MaxPID = 1 << 22

// Dir returns the folder of a process or thread. It does not exist if /proc is [Foreign].
func Dir(pid int) string {
	if Foreign() {
		return "/proc/foreign/" + strconv.Itoa(pid)
	}
	return "/proc/" + strconv.Itoa(pid)
}

// TaskDir returns the folder of one thread of a process.
func TaskDir(pid, tid int) string { return Dir(pid) + "/task/" + strconv.Itoa(tid) }

// Descriptor returns the link that leads to an open file of a process.
func Descriptor(pid, fd int) string { return Dir(pid) + "/fd/" + strconv.Itoa(fd) }

// OtherThread returns a thread of the process that is not its leader. Once the leader
// has exited, only such a thread's folder leads to the process's memory and files.
func OtherThread(pid int) (tid int, found bool) {
	tids, _ := Numbers(Dir(pid)+"/task", 2)
	if i := slices.IndexFunc(tids, func(tid int) bool { return tid != pid }); i >= 0 {
		return tids[i], true
	}
	return 0, false
}

// Read returns a file's contents.
func Read(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var text []byte
	for len(text) < maxSize {
		text = slices.Grow(text, max(4096, len(text)))
		n, err := unix.Read(fd, text[len(text):cap(text)])
		if n <= 0 {
			return text, err
		}
		text = text[:len(text)+n]
	}
	return text, nil
}

// A Folder reads files that the kernel hands over in one piece.
type Folder struct {
	fd     int
	buffer [8192]byte
}

// Open opens a folder of /proc.
func Open(path string) (*Folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Folder{fd: fd}, nil
}

// Close releases the folder.
func (f *Folder) Close() { _ = unix.Close(f.fd) }

// Read returns a file's contents, which are valid until the next call.
func (f *Folder) Read(name string) ([]byte, error) {
	fd, err := unix.Openat(f.fd, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	n, err := unix.Read(fd, f.buffer[:])
	_ = unix.Close(fd)
	return f.buffer[:max(n, 0)], err
}

// Numbers lists, in order, up to limit entries of a folder whose names are numbers.
func Numbers(path string, limit int) (numbers []int, cut bool) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	for err == nil && len(numbers) <= limit {
		var names []string
		names, err = dir.Readdirnames(1024)
		for _, name := range names {
			if n, err := strconv.Atoi(name); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	cut = len(numbers) > limit
	numbers = numbers[:min(len(numbers), limit)]
	slices.Sort(numbers)
	return slices.Compact(numbers), cut
}

// Children lists, in order, the children of a process's first thread. It may miss some, or all.
func Children(pid int) []int {
	text, _ := Read(TaskDir(pid, pid) + "/children")
	var children []int
	for word := range bytes.FieldsSeq(text) {
		children = append(children, number(word))
	}
	slices.Sort(children)
	return children
}

// ReadStatus reads the status file in dir; it is zero if that has gone.
func ReadStatus(dir string) Status {
	text, _ := Read(dir + "/status")
	return ParseStatus(text)
}

// IssuedSince reports whether the kernel has handed out id since it handed out first.
func IssuedSince(first, id int) bool {
	loadavg, _ := Read("/proc/loadavg")
	last := number(loadavg[bytes.LastIndexByte(loadavg, ' ')+1:])
	if last == 0 || id >= MaxPID {
		return false
	}
	if last < first { // the ids have wrapped around
		return id >= first || id <= last
	}
	return id >= first && id <= last
}

// PtraceScope returns Yama's setting, which is 0 in a kernel without Yama.
func PtraceScope() int {
	text, _ := Read("/proc/sys/kernel/yama/ptrace_scope")
	return number(text)
}
