package repeat

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/deliver/redact"
	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/run/group"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/internal/system/threads"
	"github.com/hangwatch/hangwatch/report"
)

// Options configure [Run].
type Options struct {
	Runs, Jobs int
	// Argv returns the hangwatch command line of a run that writes its JSON to path.
	Argv func(path string) []string
	// Signals are passed on to the runs. One that cancels them also ends the series.
	Signals <-chan os.Signal
	// Patience is how long a reader that takes nothing may hold up the series; 0 means until it is cancelled.
	Patience time.Duration
	// Publish is given the series' report, and a function that prints on stderr.
	Publish func(r *report.Report, say func(string))
}

// A StatusError says that a run left no report, having said why on stderr.
type StatusError struct{ Status int }

func (e *StatusError) Error() string {
	return fmt.Sprintf("a run ended with status %d and left no report", e.Status)
}

// Run returns a report with an entry for each run, and the outcome of the first that failed.
func Run(opts Options) (*report.Report, error) {
	runtime.LockOSThread() // for Pdeathsig
	defer runtime.UnlockOSThread()
	s := series{opts: opts, first: map[string]report.Run{}, summary: report.Report{Schema: report.Schema, Started: time.Now(), Outcome: report.OutcomeExited}}
	threads.Reserve(true)
	s.witness, _ = group.NewWitness()
	defer s.witness.Close()
	s.running, s.stuck = map[*job]bool{}, map[*os.File]bool{}
	finished := make(chan *job)
	var failure error
	for next := 1; ; {
		for ; next <= opts.Runs && len(s.running) < opts.Jobs && failure == nil && s.cancelled == 0; next++ {
			var j *job
			if j, failure = start(next, opts); failure == nil {
				s.running[j] = true
				go func() {
					j.wait()
					finished <- j
				}()
			}
		}
		if len(s.running) == 0 {
			break
		}
		select {
		case j := <-finished:
			delete(s.running, j)
			failure = cmp.Or(failure, s.add(j))
		case signal := <-opts.Signals:
			s.handle(signal)
		}
	}
	if s.cancelled != 0 {
		failure = nil // a run that had only just started leaves no report
	}
	if len(s.summary.Runs) == 0 && failure != nil {
		return nil, failure
	}
	// The runs so far are worth their report even if the last could not be made.
	r := s.finish()
	var secrets redact.Redactor
	secrets.AddEnviron(os.Environ())
	secrets.Report(r)
	// The files do not wait for a slow reader of the text.
	const mostMessages = 16
	messages := make(chan string, mostMessages)
	go func() {
		defer close(messages)
		opts.Publish(r, func(text string) { messages <- text })
	}()
	for text := range messages {
		s.print(os.Stderr, strings.NewReader(text))
	}
	return r, failure
}

func (s *series) handle(received os.Signal) {
	signal, _ := received.(unix.Signal)
	if signal == unix.SIGCHLD {
		return
	}
	if watch.Cancels(signal) {
		s.cancelled = signal
	}
	// The runs are in our group, and have what was sent to that.
	if !s.witness.Saw(signal) {
		for j := range s.running {
			_ = j.cmd.Process.Signal(signal)
		}
	}
	if signal == unix.SIGTSTP {
		s.stopWithRuns()
	}
}

// stopWithRuns lets the shell see the job stop. It comes last, so that no run stops after the shell has continued them.
func (s *series) stopWithRuns() {
	deadline := time.Now().Add(5 * time.Second)
	for j := range s.running {
		for time.Now().Before(deadline) {
			if stat, alive := procfile.ReadStat(j.cmd.Process.Pid); !alive || stat.State == 'T' || stat.State == 'Z' {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
}

// print handles signals while it waits for the reader. One that it has given up on gets no more.
func (s *series) print(to *os.File, text io.Reader) {
	const hurryTime = 500 * time.Millisecond
	giveUp := func(still time.Duration) bool {
		for len(s.opts.Signals) > 0 {
			signal := <-s.opts.Signals
			s.handle(signal)
			s.hurried = s.hurried || watch.Cancels(signal)
		}
		switch {
		case s.hurried:
			return still > hurryTime
		case s.cancelled != 0:
			return still > stall.Patience
		}
		return s.opts.Patience > 0 && still > max(stall.Patience, s.opts.Patience)
	}
	if s.stuck[to] {
		return
	}
	err := stall.Guard(giveUp, func(watched stall.Wrap) error {
		_, err := io.Copy(watched(to), text)
		return err
	})
	s.stuck[to] = errors.Is(err, stall.ErrStalled)
	// A reader that has had its time for one stream has had it for the other.
	if s.stuck[to] && relay.Same(os.Stdout, os.Stderr) {
		s.stuck[os.Stdout], s.stuck[os.Stderr] = true, true
	}
}

type series struct {
	opts    Options
	summary report.Report
	// first holds the earliest run with each fingerprint, with its report.
	first  map[string]report.Run
	failed int

	running   map[*job]bool
	cancelled unix.Signal
	hurried   bool // a cancel came while a reader held up the series
	witness   *group.Witness
	stuck     map[*os.File]bool
}

// add passes on a finished run's output in one piece, and says how it went.
func (s *series) add(j *job) error {
	defer j.json.Close()
	for _, held := range j.spools {
		s.print(held.to, held.take())
		held.discard()
	}
	r, err := report.ReadJSON(j.json)
	if err != nil {
		return &StatusError{j.cmd.ProcessState.ExitCode()}
	}
	run := report.Run{Run: j.number, Outcome: r.Outcome, ExitCode: r.ExitCode, Elapsed: r.Elapsed, Fingerprint: diagnose.Fingerprint(r)}
	s.summary.Command, s.summary.Host, s.summary.Rank = r.Command, r.Host, r.Rank
	s.summary.Runs = append(s.summary.Runs, run)
	result := "passed"
	if run.Fingerprint != "" {
		switch {
		case r.Outcome == report.OutcomeInterrupted:
			result = "was cancelled"
		case r.Verdict != nil && r.Verdict.Kind != report.Unknown:
			result, s.failed = "failed: "+string(r.Verdict.Kind), s.failed+1
		default:
			result, s.failed = fmt.Sprintf("failed with status %d", r.ExitCode), s.failed+1
		}
		if old, seen := s.first[run.Fingerprint]; !seen || old.Run > run.Run {
			run.Report = r
			s.first[run.Fingerprint] = run
		}
	}
	line := fmt.Sprintf("[hangwatch] run %d %s after %v; %d of %d done, %d failed\n", j.number, result, r.Elapsed, len(s.summary.Runs), s.opts.Runs, s.failed)
	s.print(os.Stderr, strings.NewReader(line))
	return nil
}

func (s *series) finish() *report.Report {
	r := &s.summary
	r.PID, r.Elapsed = os.Getpid(), report.SecondsOf(time.Since(r.Started))
	slices.SortFunc(r.Runs, func(a, b report.Run) int { return a.Run - b.Run })
	for i, run := range r.Runs {
		if first := s.first[run.Fingerprint]; first.Run == run.Run {
			if r.Runs[i] = first; r.ExitCode == 0 {
				r.Outcome, r.ExitCode, r.Test, r.Verdict = run.Outcome, run.ExitCode, first.Report.Test, first.Report.Verdict
			}
		}
	}
	if s.cancelled != 0 {
		r.Outcome, r.ExitCode, r.Signal = report.OutcomeInterrupted, 128+int(s.cancelled), unix.SignalName(s.cancelled)
	}
	return r
}
