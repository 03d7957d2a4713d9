// Package output reads a command's output as it streams, in constant memory,
// for its last lines, its progress, GPU faults and the running test.
//
// Every byte passes a keyword filter, and only the lines that it picks are
// parsed. The tail and the progress are worked out for every line as long as
// that is cheap, and from samples in a flood.
package output

import (
	"fmt"
	"sync"
	"time"

	"github.com/hangwatch/hangwatch/report"
)

// A Scanner reads the output of one command. It is safe for concurrent use.
type Scanner struct {
	start       time.Time
	testChanged chan struct{}

	mu         sync.Mutex
	streams    []*Stream
	lastOutput time.Time
	allowance  allowance
	tail       tail
	news       news
	faults     faults
	tests      tests
	masks      masks
	tracebacks tracebacks
	chosen     chosen
	// failure is the first panic in a parser.
	failure any
}

// A Summary is what the output has said so far.
type Summary struct {
	Tail     []report.Line
	Progress report.Progress
	Faults   []report.Fault
	// RankTracebacks holds the frames and last lines of the exceptions that ended ranks.
	RankTracebacks []report.Line
	// Kernels holds what the ROCm debug agent saw running, as opposed to faulting.
	Kernels []report.Kernel
	Gaps    []report.Gap
	// AgentSpoke says that the ROCm debug agent printed something.
	AgentSpoke bool
}

// NewScanner returns a scanner for a command that started at start.
func NewScanner(start time.Time) *Scanner {
	return &Scanner{
		start:       start,
		testChanged: make(chan struct{}, 1),
		tail:        tail{limit: defaultTail},
	}
}

// SetTail sets how many lines [Summary.Tail] holds.
func (s *Scanner) SetTail(lines int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail.limit = max(lines, 1)
}

// A Stream is one of the command's outputs, with its own unfinished line.
type Stream struct {
	scanner *Scanner
	// unmatched is the unfinished line as it came, not yet searched for keywords.
	unmatched []byte
	// unchosen is its start, for the pattern of progress.
	unchosen string
	line     screenLine
	backlog  backlog
	lastAt   time.Time
}

// Stream adds a stream.
func (s *Scanner) Stream() *Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := &Stream{scanner: s}
	s.streams = append(s.streams, st)
	return st
}

// Scan reads the next bytes of the stream, which came at now. It does not keep p.
func (st *Stream) Scan(p []byte, now time.Time) {
	if len(p) == 0 {
		return
	}
	s := st.scanner
	s.mu.Lock()
	defer s.mu.Unlock()
	defer st.survive()
	if now.After(s.lastOutput) {
		s.lastOutput = now
	}

	if st.backlog.due(now) {
		s.settle() // while lastAt is still the time at which those lines came
	}
	st.lastAt = now
	st.match(p)
	st.follow(p)
	st.choose(p)
	if s.tests.update() {
		select {
		case s.testChanged <- struct{}{}:
		default:
		}
	}
}

// survive keeps a parser's panic from ending the watchdog, and with it the command. It forgets
// what the parser was given, and the running tests, since the end of one may have been in that.
func (st *Stream) survive() {
	cause := recover()
	if cause == nil {
		return
	}
	s := st.scanner
	if s.failure == nil {
		s.failure = cause
	}
	*st = Stream{scanner: s, lastAt: st.lastAt}
	s.tests.release()
	s.tests.update()
}

// Summary returns what is known so far, unfinished lines included.
func (s *Scanner) Summary() (summary Summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() {
		cause := recover()
		if cause == nil {
			cause = s.failure
		}
		if cause != nil {
			summary.Gaps = append(summary.Gaps, report.Gap{
				Source: "output", Reason: fmt.Sprintf("hangwatch failed to read some of it: %v", cause), Remedy: "report this as a bug in hangwatch",
			})
		}
	}()
	s.settle()

	// Unfinished lines go into copies, as they will be read again when they end.
	tail, faults := s.tail.clone(), s.faults.clone()
	for _, st := range s.streamsByTime() {
		at := s.since(st.lastAt)
		tail.add(st.line.text(), 1, at)
		if len(st.unmatched) > 0 {
			faults.read(st, plain(st.unmatched), at, true)
		}
	}

	summary = Summary{Tail: tail.lines(), Progress: s.progress(), RankTracebacks: s.tracebacks.latest()}
	if !s.lastOutput.IsZero() {
		summary.Progress.LastOutput = s.since(s.lastOutput)
	}
	summary.Faults = faults.agent.foldInto(faults.list())
	summary.Kernels, summary.Gaps = faults.agent.runningKernels(), faults.agent.gaps()
	summary.AgentSpoke = faults.agent.spoke
	return summary
}

// LastOutput returns when the last byte came, or the zero time before any.
func (s *Scanner) LastOutput() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastOutput
}

// Test returns the running test that has run longest. Between tests, name is empty.
func (s *Scanner) Test() (name string, since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tests.longest.name, s.tests.longest.since
}

// TestStarted returns a channel that is signalled when the answer of [Scanner.Test] changes.
func (s *Scanner) TestStarted() <-chan struct{} { return s.testChanged }

func (s *Scanner) since(t time.Time) report.Seconds {
	return report.SecondsOf(max(t.Sub(s.start), 0))
}
