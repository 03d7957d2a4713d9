package publish

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// inPlace reports whether path is a stream or a device, which cannot be replaced, and is written only once.
func inPlace(path string) bool {
	// These lead to a descriptor, even when that is a regular file's.
	for _, prefix := range []string{"/dev/std", "/dev/fd/", "/proc/"} {
		if strings.HasPrefix(path, prefix) {
			return true
		}
	}
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.Mode().IsRegular()
}

// probe says why path cannot be written, without changing it.
func probe(path string) error {
	info, err := os.Stat(path)
	switch {
	case path == "-":
		return nil
	case err == nil && info.IsDir(), strings.HasSuffix(path, "/"):
		return errors.New("it is a directory")
	case err == nil && info.Mode()&fs.ModeNamedPipe != 0: // opening it would wait for its reader, and then end that
		return nil
	case err == nil && info.Mode()&fs.ModeSocket != 0 && stdStream(path) != nil:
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
	name := filepath.Join(filepath.Dir(path), ".hangwatch-"+strconv.FormatUint(rand.Uint64(), 36))
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// write replaces path whole or not at all, where it is a regular file.
func write(path string, render func(io.Writer) error) error {
	if stream := stdStream(path); stream != nil {
		return buffered(stream, render)
	}
	if inPlace(path) {
		return overwrite(path, os.O_APPEND, render)
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := createBeside(path)
	if err == nil {
		defer os.Remove(file.Name())
		if err := errors.Join(cause(buffered(file, render)), file.Close()); err != nil {
			return err
		}
		if err = os.Rename(file.Name(), path); err == nil {
			return nil
		}
	}
	// A file that is mounted into a container can be written, but not replaced.
	if overwrite(path, os.O_TRUNC, render) != nil {
		return cause(err)
	}
	return nil
}

func overwrite(path string, flag int, render func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|flag, 0o666)
	if err != nil {
		return cause(err)
	}
	return errors.Join(cause(buffered(file, render)), file.Close())
}

func buffered(w io.Writer, render func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	if err := render(buffer); err != nil {
		return err
	}
	return buffer.Flush()
}
