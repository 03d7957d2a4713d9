package repeat

import (
	"bytes"
	"io"
	"os"
	"sync"
	"time"
)

// inMemory is how much of a run's output is held before the rest goes to TMPDIR.
const inMemory = 4 << 20

// A spool holds back one run's output, so that it does not mix with the others'.
// Where there is no room for that, the output mixes and is not lost.
type spool struct {
	to    *os.File
	ended chan struct{}

	mu      sync.Mutex
	file    *os.File // holds the first spilled bytes, and memory those after them
	spilled int64
	memory  []byte
	passing bool // nothing is held back any more
}

// newSpool returns a spool for output that is to end up in to, and the pipe into it.
func newSpool(to *os.File) (*spool, *os.File, error) {
	from, end, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	s := &spool{to: to, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		defer from.Close()
		_, _ = io.Copy(s, from)
	}()
	return s, end, nil
}

// Write never fails, as that would be a broken pipe that the test has not caused.
func (s *spool) Write(p []byte) (int, error) {
	if rest := s.hold(p); rest != nil {
		_, _ = io.Copy(s.to, rest)
	}
	return len(p), nil
}

// hold returns what cannot be held, or nil.
func (s *spool) hold(p []byte) io.Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.passing {
		return bytes.NewReader(p)
	}
	if s.memory = append(s.memory, p...); len(s.memory) < inMemory || s.spill() == nil {
		return nil
	}
	return s.takeLocked()
}

func (s *spool) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "hangwatch-run-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name())
	}
	if _, err = s.file.Write(s.memory); err == nil {
		s.spilled, s.memory = s.spilled+int64(len(s.memory)), s.memory[:0]
	}
	return err
}

// settle waits for the end of the pipe, which a daemon may keep open.
func (s *spool) settle() {
	const daemonTime = time.Second
	select {
	case <-s.ended:
	case <-time.After(daemonTime):
	}
}

// take returns what is held, and lets all that follows pass.
func (s *spool) take() io.Reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeLocked()
}

func (s *spool) takeLocked() io.Reader {
	held := io.MultiReader(io.NewSectionReader(s.file, 0, s.spilled), bytes.NewReader(s.memory))
	s.spilled, s.memory, s.passing = 0, nil, true
	return held
}

// discard frees the room in TMPDIR, once the pipe has ended.
func (s *spool) discard() {
	go func() {
		<-s.ended
		_ = s.file.Close()
	}()
}
