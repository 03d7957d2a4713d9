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
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/diagnose"
	"github.com/hangwatch/hangwatch/report"
)

// Options configure [Run].
type Options struct {
	Runs, Jobs int
	// Argv returns the hangwatch command line of a run that writes its JSON to path.
	Argv func(path string) []string
	// Signals are passed on to the runs. One that cancels them also ends the series.
	Signals <-chan os.Signal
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
	running, finished := map[*job]bool{}, make(chan *job)
	var failure error
	var cancelled unix.Signal
	for next := 1; ; {
		for ; next <= opts.Runs && len(running) < opts.Jobs && failure == nil && cancelled == 0; next++ {
			var j *job
			if j, failure = start(next, opts); failure == nil {
				running[j] = true
				go func() {
					_ = j.cmd.Wait()
					finished <- j
				}()
			}
		}
		if len(running) == 0 {
			break
		}
		select {
		case j := <-finished:
			delete(running, j)
			failure = cmp.Or(failure, s.add(j))
		case signal := <-opts.Signals:
			if signal == unix.SIGTERM || signal == unix.SIGINT || signal == unix.SIGHUP {
				cancelled = signal.(unix.Signal)
			}
			for j := range running {
				_ = j.cmd.Process.Signal(signal)
			}
		}
	}
	if len(s.summary.Runs) == 0 || failure != nil && cancelled == 0 {
		return nil, failure
	}
	return s.finish(cancelled), nil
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
		if j.stderr = j.stdout; !sameFile(os.Stdout, os.Stderr) {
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

func sameFile(a, b *os.File) bool {
	statA, errA := a.Stat()
	statB, errB := b.Stat()
	return errors.Join(errA, errB) == nil && os.SameFile(statA, statB)
}

type series struct {
	opts    Options
	summary report.Report
	// first holds the earliest run with each fingerprint, with its report.
	first  map[string]report.Run
	failed int
}

// add passes on a finished run's output in one piece, and says how it went.
func (s *series) add(j *job) error {
	defer j.json.Close()
	for _, stream := range [][2]*os.File{{j.stdout, os.Stdout}, {j.stderr, os.Stderr}} {
		if from, to := stream[0], stream[1]; from != nil {
			if size, err := from.Seek(0, io.SeekEnd); err == nil {
				_, _ = io.Copy(to, io.NewSectionReader(from, 0, size))
			}
			_ = from.Close()
		}
	}
	r, err := report.ReadJSON(j.json)
	if err != nil {
		return &StatusError{j.cmd.ProcessState.ExitCode()}
	}
	run := report.Run{Run: j.number, Outcome: r.Outcome, ExitCode: r.ExitCode, Elapsed: r.Elapsed, Fingerprint: diagnose.Fingerprint(r)}
	s.summary.Command, s.summary.Host, s.summary.Runs = r.Command, r.Host, append(s.summary.Runs, run)
	result := "passed"
	if run.Fingerprint != "" {
		s.failed++
		if result = fmt.Sprintf("failed with status %d", r.ExitCode); r.Verdict.Kind != report.Unknown {
			result = "failed: " + string(r.Verdict.Kind)
		}
		if old, seen := s.first[run.Fingerprint]; !seen || old.Run > run.Run {
			run.Report = r
			s.first[run.Fingerprint] = run
		}
	}
	fmt.Fprintf(os.Stderr, "[hangwatch] run %d %s after %v; %d of %d done, %d failed\n", j.number, result, r.Elapsed, len(s.summary.Runs), s.opts.Runs, s.failed)
	return nil
}

func (s *series) finish(cancelled unix.Signal) *report.Report {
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
	if cancelled != 0 {
		r.Outcome, r.ExitCode, r.Signal = report.OutcomeInterrupted, 128+int(cancelled), unix.SignalName(cancelled)
	}
	return r
}
