package gpu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/gpu/aql"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
)

const (
	// lookTime bounds one look at all processes; a read of a sick GPU's memory can block.
	lookTime    = time.Second
	looksAtOnce = 8
	// historyTime is how long a look is kept for later ones to compare with.
	historyTime = 12 * time.Second
	// mostHistories bounds the processes whose queues are remembered.
	mostHistories = 256
)

var (
	errBlocked = fmt.Errorf("%w: a read of its memory did not finish in time", aql.ErrPartial)
	errNoROCm  = errors.New("the process does not use ROCm")
)

// A queueSource reads the ROCm runtime's queues from the processes' memory.
type queueSource struct {
	passive
	sysfs     string
	modules   *module.Set
	histories map[int]*history
}

// A history is the recent looks at one process, oldest first.
type history struct {
	// reader is nil while a look has it.
	reader *aql.Reader
	looks  []queueLook
}

type queueLook struct {
	time   time.Time
	queues []aql.Queue
	err    error
}

func (h *history) last() queueLook { return h.looks[len(h.looks)-1] }

func (s *queueSource) look(ctx context.Context, pids []int) {
	type answer struct {
		pid    int
		reader *aql.Reader
		look   queueLook
	}
	ctx, cancel := context.WithTimeout(ctx, lookTime)
	defer cancel()
	answers, turns, pending := make(chan answer, len(pids)), make(chan struct{}, looksAtOnce), map[int]bool{}
	for _, pid := range pids {
		dir, ok := dirWithKFD(pid)
		if !ok {
			continue
		}
		reader, modules := s.takeReader(pid), s.modules
		pending[pid] = true
		go func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			if ctx.Err() == nil {
				queues, err := readQueues(dir, modules, reader)
				answers <- answer{pid, reader, queueLook{time.Now(), queues, err}}
			}
		}()
	}
	for len(pending) > 0 {
		select {
		case a := <-answers:
			delete(pending, a.pid)
			s.remember(a.pid, a.reader, a.look)
		case <-ctx.Done():
			for pid := range pending {
				s.remember(pid, nil, queueLook{time: time.Now(), err: errBlocked})
			}
			return
		}
	}
}

// takeReader hands the process's reader to a look, which may never give it back.
func (s *queueSource) takeReader(pid int) (reader *aql.Reader) {
	if s.histories == nil {
		s.modules, s.histories = module.NewSet(), map[int]*history{}
	}
	if h := s.histories[pid]; h != nil && h.reader != nil {
		reader, h.reader = h.reader, nil
		return reader
	}
	return &aql.Reader{}
}

func (s *queueSource) remember(pid int, reader *aql.Reader, look queueLook) {
	if errors.Is(look.err, errNoROCm) {
		delete(s.histories, pid)
		return
	}
	var looks []queueLook
	if h := s.histories[pid]; h != nil {
		looks = slices.DeleteFunc(h.looks, func(old queueLook) bool { return look.time.Sub(old.time) > historyTime })
	}
	s.histories[pid] = &history{reader, append(looks, look)}
	if len(s.histories) > mostHistories {
		byAge := func(a, b int) int { return s.histories[a].last().time.Compare(s.histories[b].last().time) }
		delete(s.histories, slices.MinFunc(slices.Collect(maps.Keys(s.histories)), byAge))
	}
}

func (s *queueSource) close() {
	if s.modules != nil {
		s.modules.Close()
	}
}

// dirWithKFD returns the /proc folder of a process that can see AMD's compute driver. It is cheap for any other.
func dirWithKFD(pid int) (dir string, ok bool) {
	dir = procfile.Dir(pid)
	if _, err := os.Stat(dir + "/root/dev/kfd"); err == nil {
		return dir, true
	}
	if _, err := os.Readlink(dir + "/root"); !errors.Is(err, os.ErrNotExist) {
		return "", false
	}
	tid, found := procfile.OtherThread(pid)
	if !found {
		return "", false
	}
	dir = procfile.Dir(tid)
	_, err := os.Stat(dir + "/root/dev/kfd")
	return dir, err == nil
}

func readQueues(dir string, modules *module.Set, reader *aql.Reader) (queues []aql.Queue, err error) {
	text, _ := procfile.Read(dir + "/maps")
	mappings := module.ParseMaps(text)
	if !slices.ContainsFunc(mappings, func(m module.Mapping) bool { return m.Path == "/dev/kfd" }) {
		return nil, errNoROCm
	}
	// Unlike process_vm_readv, this file can read a render node's mappings.
	mem, err := os.Open(dir + "/mem")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", aql.ErrPartial, err)
	}
	defer mem.Close()
	var pagemap io.ReaderAt
	if file, err := os.Open(dir + "/pagemap"); err == nil {
		defer file.Close()
		pagemap = file
	}
	space := modules.Space(dir, mappings, mem)
	defer space.Hold()()
	process := aql.Process{Dir: dir, Space: space, Memory: mem, Pagemap: pagemap}
	if fault := memory.Guard(func() { queues, err = reader.Read(process) }); fault != nil {
		return nil, fmt.Errorf("%w: %w", aql.ErrPartial, fault)
	}
	return queues, err
}
