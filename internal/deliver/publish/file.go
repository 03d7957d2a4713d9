package publish

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/hangwatch/hangwatch/internal/system/stall"
)

// inPlace reports whether path is a stream or a device, which cannot be replaced, and is written only once.
func inPlace(path string) bool {
	info, err := os.Stat(path)
	isSpecial := err == nil && !info.Mode().IsRegular()
	return isSpecial || isDescriptor(follow(path))
}

// isDescriptor reports whether path names an open file, which may well be a regular one.
func isDescriptor(path string) bool {
	dir := filepath.Dir(path)
	underProc := strings.HasPrefix(dir, "/proc/") && filepath.Base(dir) == "fd"
	return stdStream(path) != nil || dir == "/dev/fd" || underProc
}

// follow returns where the links at path lead, whether or not a file is there yet.
func follow(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil || isDescriptor(path) {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path) // not cleaned, since ".." may follow a link
			target = dir + target
		}
		path = target
	}
	return path
}

// probe says why path cannot be written, without changing it.
func probe(path string) error {
	path = follow(path)
	info, err := os.Stat(path)
	switch {
	case stdStream(path) != nil:
		return nil
	case err == nil && info.IsDir(), strings.HasSuffix(path, "/"):
		return errors.New("it is a directory")
	case err == nil && info.Mode()&fs.ModeNamedPipe != 0: // opening it would wait for its reader, and then end that
		return nil
	case err == nil:
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return cause(err)
		}
		return file.Close()
	case !errors.Is(err, fs.ErrNotExist):
		return cause(err)
	}
	file, err := createBeside(path)
	if err != nil {
		return cause(err)
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// cause drops the name of the file from an error, as it may be a temporary one's.
func cause(err error) error {
	if inner := errors.Unwrap(err); inner != nil {
		return inner
	}
	return err
}

func stdStream(path string) *os.File {
	switch path {
	case "-", "/dev/stdout":
		return os.Stdout
	case "/dev/stderr":
		return os.Stderr
	}
	return nil
}

// nameBeside returns a name for a temporary file in the folder of path.
func nameBeside(path string) string {
	dir, _ := filepath.Split(path)
	return dir + ".hangwatch-" + strconv.FormatUint(rand.Uint64(), 36)
}

func createBeside(path string) (*os.File, error) {
	return os.OpenFile(nameBeside(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// write replaces path whole or not at all, where it is a regular file.
func write(path string, watched stall.Wrap, render func(io.Writer) error) error {
	path = follow(path)
	if stream := stdStream(path); stream != nil {
		return buffered(watched(stream), render)
	}
	if inPlace(path) {
		return overwrite(path, os.O_APPEND, watched, render)
	}
	err := replace(path, watched, render)
	// A file that is mounted into a container, or is in another's folder, can be written but not replaced.
	fixed := errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)
	if fixed && overwrite(path, os.O_TRUNC, watched, render) == nil {
		return nil
	}
	return err
}

// replace gives the new file a name only once it is whole, so a job that is killed meanwhile leaves nothing behind.
func replace(path string, watched stall.Wrap, render func(io.Writer) error) error {
	name := nameBeside(path)
	file, link, err := createUnnamed(name)
	if err != nil { // NFS, for one, has no unnamed files
		if file, err = createBeside(path); err != nil {
			return cause(err)
		}
		name, link = file.Name(), func() error { return nil }
	}
	if old, err := os.Stat(path); err == nil {
		_ = file.Chmod(old.Mode().Perm())
	}
	if err = buffered(watched(file), render); err == nil {
		err = link()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(name, path)
	}
	if err != nil {
		_ = os.Remove(name)
	}
	return cause(err)
}

func overwrite(path string, flag int, watched stall.Wrap, render func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flag, 0o666)
	if err != nil {
		return cause(err)
	}
	return cause(cmp.Or(buffered(watched(file), render), file.Close()))
}

func unwatched(w io.Writer) io.Writer { return w }

func buffered(w io.Writer, render func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	if err := safely(buffer, render); err != nil {
		return err
	}
	return buffer.Flush()
}

// safely turns a panic in a renderer into an error, so that the other forms of the report still go out.
func safely(w io.Writer, render func(io.Writer) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a bug in hangwatch: %v", cause)
		}
	}()
	return render(w)
}
