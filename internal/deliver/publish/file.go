package publish

import (
	"bufio"
	"cmp"
	"errors"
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
	return isDescriptor(follow(path)) || err == nil && !info.Mode().IsRegular()
}

// isDescriptor reports whether path names an open file, which may well be a regular one.
func isDescriptor(path string) bool {
	dir := filepath.Dir(path)
	return stdStream(path) != nil || dir == "/dev/fd" || strings.HasPrefix(dir, "/proc/") && filepath.Base(dir) == "fd"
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

func createBeside(path string) (*os.File, error) {
	dir, _ := filepath.Split(path)
	name := dir + ".hangwatch-" + strconv.FormatUint(rand.Uint64(), 36)
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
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

func replace(path string, watched stall.Wrap, render func(io.Writer) error) error {
	file, err := createBeside(path)
	if err != nil {
		return cause(err)
	}
	if old, err := os.Stat(path); err == nil {
		_ = file.Chmod(old.Mode().Perm())
	}
	if err = cmp.Or(buffered(watched(file), render), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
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
	if err := render(buffer); err != nil {
		return err
	}
	return buffer.Flush()
}
