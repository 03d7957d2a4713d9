package repeat

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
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
	// Publish is given the series' report, and returns what to print on stderr.
	Publish func(*report.Report) string
}

// A StatusError says that a run left no report, having said why on stderr.
type StatusError struct{ Status int }

func (e *StatusError) Error() string {
	return fmt.Sprintf("a run ended with status %d and left no report", e.Status)
}

type job struct {
	number int
	cmd    *exec.Cmd
	// stdout and stderr are nil when the run writes straight to ours.
	json, stdout, stderr *os.File
}

// Run returns a report with an entry for each run, and the outcome of the first that failed.
func Run(opts Options) (*report.Report, error) {
	runtime.LockOSThread() // for Pdeathsig
	defer runtime.UnlockOSThread()
	s := series{opts: opts, first: map[string]report.Run{}, summary: report.Report{Schema: report.Schema, Started: time.Now(), Outcome: report.OutcomeExited}}
	s.running, s.stuck = map[*job]bool{}, map[*os.File]bool{}
	finished := make(chan *job)
	var failure error
	for next := 1; ; {
		for ; next <= opts.Runs && len(s.running) < opts.Jobs && failure == nil && s.cancelled == 0; next++ {
			var j *job
			if j, failure = start(next, opts); failure == nil {
				s.running[j] = true
				go func() {
					_ = j.cmd.Wait()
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
	s.print(os.Stderr, strings.NewReader(opts.Publish(r)))
	return r, failure
}

func (s *series) handle(signal os.Signal) {
	switch signal {
	case unix.SIGCHLD:
		return
	case unix.SIGTERM, unix.SIGINT, unix.SIGHUP:
		s.cancelled = signal.(unix.Signal)
	}
	// The terminal has sent its own to the runs, and a second one would stop them again after fg.
	if self, _ := procfile.ReadStat(os.Getpid()); signal != unix.SIGTSTP || self.Foreground != unix.Getpgrp() {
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
	const grace = 2 * time.Second
	giveUp := func(still time.Duration) bool {
		for len(s.opts.Signals) > 0 {
			s.handle(<-s.opts.Signals)
		}
		return s.cancelled != 0 && still > grace || s.opts.Patience > 0 && still-grace > s.opts.Patience
	}
	s.stuck[to] = s.stuck[to] || errors.Is(stall.Guard(giveUp, func(watched stall.Wrap) error {
		_, err := io.Copy(watched(to), text)
		return err
	}), stall.ErrStalled)
}

func start(number int, opts Options) (j *job, err error) {
	j = &job{number: number}
	scratch := func() *os.File {
		file, failure := os.CreateTemp("", "hangwatch-run-")
		if failure != nil {
			err = fmt.Errorf("--repeat needs a writable TMPDIR: %w", failure)
			return nil
		}
		_ = os.Remove(file.Name())
		return file
	}
	if j.json = scratch(); opts.Jobs > 1 {
		j.stdout = scratch()
		if j.stderr = j.stdout; !relay.Same(os.Stdout, os.Stderr) {
			j.stderr = scratch()
		}
	}
	if err != nil {
		return nil, err
	}
	// By this path the file needs no name that could be left behind, and no descriptor in the test.
	argv := opts.Argv(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), j.json.Fd()))
	j.cmd = &exec.Cmd{Path: "/proc/self/exe", Args: argv, Env: append(os.Environ(), "HANGWATCH_RUN="+strconv.Itoa(number))}
	j.cmd.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGTERM}
	if j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = os.Stdin, os.Stdout, os.Stderr; opts.Jobs > 1 {
		j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = nil, j.stdout, j.stderr
	}
	return j, j.cmd.Start()
}

type series struct {
	opts    Options
	summary report.Report
	// first holds the earliest run with each fingerprint, with its report.
	first  map[string]report.Run
	failed int

	running   map[*job]bool
	cancelled unix.Signal
	stuck     map[*os.File]bool
}

// add passes on a finished run's output in one piece, and says how it went.
func (s *series) add(j *job) error {
	defer j.json.Close()
	for _, stream := range [][2]*os.File{{j.stdout, os.Stdout}, {j.stderr, os.Stderr}} {
		if from, to := stream[0], stream[1]; from != nil {
			if size, err := from.Seek(0, io.SeekEnd); err == nil {
				s.print(to, io.NewSectionReader(from, 0, size))
			}
			_ = from.Close()
		}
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
