package cudadump

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/gpu/gpuenv"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

// The driver's variables.
const (
	enableVariable = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP"
	pipeVariable   = "CUDA_COREDUMP_PIPE"
	fileVariable   = "CUDA_COREDUMP_FILE"
	flagsVariable  = "CUDA_COREDUMP_GENERATION_FLAGS"
)

const (
	// lightFlags leave out all memory, which can be as large as the GPU's, and let the process live on.
	lightFlags   = "skip_global_memory,skip_shared_memory,skip_local_memory,skip_constbank_memory,skip_nonrelocated_elf_images,skip_abort"
	folderPrefix = "hangwatch-gpu-dump-"
)

// A Trap is where a tree's drivers listen for a request, and where they write their dumps.
type Trap struct {
	// Added holds the variables that [Arm] chose for the command.
	Added map[string]string

	pipes, files template
	// folder is the one that Arm made. Where the files are in it, all of them are the tree's.
	folder string
	// before holds the times of the files that were there at the start.
	before map[string]time.Time
	// births tells of each file that is made in the folder, or is nil.
	births *os.File
}

// A File is a dump that the driver has at least begun.
type File struct {
	Path string
	// PID is the process's own idea of its id, or 0 if the name lacks it.
	PID int
}

// Arm prepares for a command that starts with environ. The user's own values are kept.
func Arm(environ []string) (*Trap, error) {
	outer, err := os.MkdirTemp("", folderPrefix)
	if err != nil {
		return nil, err
	}
	// CUDA does not start where it cannot make its pipe, and a child may become another user.
	// So anybody may write to the inner folder, whose name only the command is told.
	inner, err := os.MkdirTemp(outer, "")
	if err == nil {
		inner, err = filepath.Abs(inner)
	}
	if err == nil {
		err = os.Chmod(inner, 0o777|os.ModeSticky)
	}
	if err == nil {
		err = os.Chmod(outer, 0o711)
	}
	if err != nil {
		_ = os.RemoveAll(outer)
		return nil, err
	}
	added := map[string]string{enableVariable: "1", pipeVariable: inner + "/pipe.%p", fileVariable: inner + "/core.%p", flagsVariable: lightFlags}
	environ = slices.Clone(environ)
	for name, value := range added {
		// What an outer hangwatch has set is shared with its other tests.
		if own, _ := gpuenv.Lookup(environ, name); own != "" && !strings.Contains(own, folderPrefix) {
			delete(added, name)
		} else {
			environ = append(environ, name+"="+value)
		}
	}
	t := Armed(environ)
	t.Added, t.folder = added, filepath.Dir(inner)
	t.births = watchBirths(inner)
	return t, nil
}

// Armed returns the trap of a tree that already has the driver's variables in environ.
func Armed(environ []string) *Trap {
	pipes, _ := gpuenv.Lookup(environ, pipeVariable)
	files, _ := gpuenv.Lookup(environ, fileVariable)
	t := &Trap{pipes: template(pipes), files: template(files), before: map[string]time.Time{}}
	for _, file := range t.files.find(nil) {
		if info, err := os.Stat(file.Path); err == nil {
			t.before[file.Path] = info.ModTime()
		}
	}
	return t
}

// Close removes what Arm made, with the dumps in it.
func (t *Trap) Close() {
	if t.folder != "" {
		_ = os.RemoveAll(t.folder)
	}
	if t.births != nil {
		_ = t.births.Close()
	}
}

// Private reports whether only this tree writes to the place of the dumps.
func (t *Trap) Private() bool { return t.Added[fileVariable] != "" }

// Piped reports whether the user has the dumps handed to a program, where they cannot be read.
func (t *Trap) Piped() bool { return strings.HasPrefix(string(t.files), "|") }

// Files lists the dumps that have appeared since the start. The pids lend their folders to a relative name.
func (t *Trap) Files(pids []int) []File {
	return slices.DeleteFunc(t.files.find(pids), func(f File) bool {
		info, err := os.Stat(f.Path)
		return err != nil || !info.Mode().IsRegular() || info.ModTime().Equal(t.before[f.Path])
	})
}

// Request asks the drivers of the processes for their dumps, all at once, except those that
// wrote the given files. This ends their CUDA contexts. It returns the ids of those that listened.
func (t *Trap) Request(pids []int, except []File) (asked []int) {
	for _, pipe := range t.pipes.find(pids) {
		// In our own folder an unknown id is that of a process in another PID namespace.
		isOurs := t.Added[pipeVariable] != "" || pipe.PID == 0 || slices.Contains(pids, pipe.PID)
		excepted := slices.ContainsFunc(except, func(f File) bool { return f.PID == pipe.PID })
		if isOurs && !excepted && poke(pipe.Path) {
			asked = append(asked, pipe.PID)
		}
	}
	return asked
}

// poke fails at once if nobody listens, as when the pipe's process has ended.
func poke(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return false
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte("1"))
	return err == nil
}

// Whole reports whether the driver has written all of the file.
func (f File) Whole() bool {
	return f.with(func(file *os.File, size int64) error {
		_, _, err := sectionTable(file, size)
		return err
	}) == nil
}

// Read reads the dump, and gives its kernels the file's PID.
func (f File) Read(ctx context.Context) (dump *Dump, err error) {
	err = f.with(func(file *os.File, size int64) error {
		defer context.AfterFunc(ctx, func() { _ = file.Close() })()
		dump, err = Read(file, size)
		return err
	})
	if err != nil {
		return nil, err
	}
	for i := range dump.Kernels {
		dump.Kernels[i].PID = f.PID
	}
	return dump, nil
}

func (f File) with(use func(file *os.File, size int64) error) error {
	file, err := os.OpenFile(f.Path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return use(file, info.Size())
}

// A template is a path in which the driver replaces %p by the pid, %h by the host's name and %t by the time.
type template string

var specifier = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`%.|[^%]+|%`) })

// find returns the files that fit.
func (t template) find(pids []int) (found []File) {
	const most = 1024
	if t == "" {
		return nil
	}
	var glob, pattern string
	for _, part := range specifier().FindAllString(filepath.Clean(string(t)), -1) {
		switch part {
		case "%p":
			glob, pattern = glob+"*", pattern+`(\d+)`
		case "%h", "%t":
			glob, pattern = glob+"*", pattern+`[^/]+?`
		default:
			glob, pattern = glob+regexp.QuoteMeta(part), pattern+regexp.QuoteMeta(part) // a glob takes the same escapes
		}
	}
	fits, err := regexp.Compile(strings.ReplaceAll(pattern, `\.\./`, "") + "$")
	if err != nil {
		return nil
	}
	for _, folder := range t.folders(pids) {
		paths, _ := filepath.Glob(filepath.Join(regexp.QuoteMeta(folder), glob))
		for _, path := range paths {
			match := fits.FindStringSubmatch(path)
			if match == nil || len(found) == most {
				continue
			}
			file := File{Path: path}
			if len(match) > 1 {
				file.PID, _ = strconv.Atoi(match[1])
			}
			found = append(found, file)
		}
	}
	return found
}

// folders returns those from which the template may start.
func (t template) folders(pids []int) []string {
	if filepath.IsAbs(string(t)) {
		return []string{"/"}
	}
	var folders []string
	for _, pid := range append([]int{os.Getpid()}, pids...) {
		if folder, err := os.Readlink(procfile.Dir(pid) + "/cwd"); err == nil && !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return folders
}
