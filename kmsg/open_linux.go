package kmsg

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// A descriptor is read directly: an os.File would start Go's poller, which
// costs a wrapped command time, and would turn EAGAIN into a wait.
type descriptor int

func openDescriptor(path string) (descriptor, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
		if !errors.Is(err, unix.EINTR) {
			return descriptor(fd), err
		}
	}
}

// Read returns io.EOF when there is nothing new.
func (d descriptor) Read(buf []byte) (int, error) {
	for {
		n, err := unix.Read(int(d), buf)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN), n == 0:
			return 0, io.EOF
		default:
			return max(n, 0), err
		}
	}
}

func (d descriptor) Close() error { return unix.Close(int(d)) }

func open(path string) (source, error) {
	d, err := openDescriptor(path)
	if err != nil {
		return nil, err
	}
	s, err := markStart(d, path)
	if err != nil {
		_ = d.Close()
	}
	return s, err
}

func markStart(d descriptor, path string) (source, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(d), &stat); err != nil {
		return nil, err
	}
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		return nil, unix.EISDIR
	case kind == unix.S_IFREG:
		offset, err := unix.Seek(int(d), max(0, stat.Size-maxBacklog), io.SeekStart)
		return &stream{descriptor: d, regular: true, offset: offset, start: stat.Size}, err
	case isKmsg(&stat):
		mark, err := openDescriptor(path)
		if err != nil {
			return nil, err
		}
		if _, err := unix.Seek(int(mark), 0, io.SeekEnd); err != nil {
			_ = mark.Close()
			return nil, err
		}
		return &device{log: d, mark: mark}, nil
	}
	queued, _ := unix.IoctlGetUint32(int(d), unix.TIOCINQ)
	return &stream{descriptor: d, start: int64(queued)}, nil
}

func isKmsg(stat *unix.Stat_t) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFCHR && uint64(stat.Rdev) == unix.Mkdev(1, 11) //nolint:unconvert // Rdev has 32 bits on MIPS.
}

func isKernelDevice(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && isKmsg(&stat)
}

// A stream is a regular file or a FIFO that receives the log as text.
type stream struct {
	descriptor
	regular bool
	offset  int64
	// start is the offset at which the backlog ends.
	start int64
}

func (s *stream) drain(p *parser, budget int) error {
	if s.wasTruncated() {
		if _, err := unix.Seek(int(s.descriptor), 0, io.SeekStart); err != nil {
			return err
		}
		s.offset, s.start = 0, 0
		p.endLine()
	}
	buf := make([]byte, 32<<10)
	for budget > 0 {
		chunk := buf
		if s.offset < s.start {
			chunk = buf[:min(int64(len(buf)), s.start-s.offset)]
		}
		p.setBeforeStart(s.offset < s.start)
		n, err := s.Read(chunk)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		p.write(chunk[:n])
		s.offset += int64(n)
		budget -= n
	}
	return nil
}

func (s *stream) wasTruncated() bool {
	var stat unix.Stat_t
	return s.regular && unix.Fstat(int(s.descriptor), &stat) == nil && stat.Size < max(s.offset, s.start)
}
