//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/run/repeat"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/inherited"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/report"
)

const (
	defaultTimeout = 5 * time.Minute
	heartbeatAfter = 30 * time.Second
	// releaseAfter is when hangwatch gives up its copies of the command's descriptors. A shorter run saves that work.
	releaseAfter = 20 * time.Millisecond
	maxRuns      = 1_000_000
)

// Flags that hangwatch gives to another hangwatch.
const (
	oneRunFlag   = "internal-run"      // one of --repeat's, with the path for its report
	detachedFlag = "internal-detached" // the watcher of a rank, in a session of its own
)

type runFlags struct {
	*flags
	cfg               watch.Config
	runs, jobs        int
	oneRun            string
	detached, version bool
}

func parseRunFlags(args []string) (*runFlags, error) {
	f := &runFlags{flags: newFlags(os.Stderr)}
	cfg := &f.cfg
	f.duration(&cfg.Timeout, "timeout")
	f.duration(&cfg.Idle, "idle")
	f.duration(&cfg.TestTimeout, "test-timeout")
	f.duration(&cfg.Poll, "poll")
	f.duration(&cfg.Heartbeat, "heartbeat")
	f.Func("progress", "", func(text string) (err error) {
		cfg.Progress, err = regexp.Compile(text)
		return err
	})
	f.duration(&cfg.KillAfter, "kill-after")
	f.Func("signal", "", func(text string) (err error) {
		cfg.Signal, err = parseSignal(text)
		return err
	})
	f.BoolVar(&cfg.FailOnDeadlock, "fail-on-deadlock", false, "")
	f.BoolVar(&cfg.NoShim, "no-shim", false, "")
	f.evidence(&cfg.Evidence)
	f.BoolVar(&cfg.GPU.Dump, "gpu-dump", false, "")
	f.BoolVar(&cfg.GPU.Agent, "debug-agent", false, "")
	f.BoolVar(&cfg.RerunTraced, "rerun-traced", false, "")
	f.IntVar(&f.runs, "repeat", 1, "")
	f.IntVar(&f.jobs, "jobs", 1, "")
	f.BoolVar(&f.version, "version", false, "")
	f.StringVar(&f.oneRun, oneRunFlag, "", "")
	f.BoolVar(&f.detached, detachedFlag, false, "")
	if err := f.parse(args); err != nil || f.version {
		return f, err
	}
	if !f.given("timeout") && cfg.Idle == 0 && cfg.TestTimeout == 0 {
		cfg.Timeout = defaultTimeout
	}
	if f.given("kill-after") {
		cfg.KillAfter = max(cfg.KillAfter, 1) // in a Config, 0 means the default
	}
	if f.oneRun != "" {
		f.publisher.JSON, f.publisher.JUnit, f.publisher.HTML, f.publisher.Embed, f.publisher.Quiet = f.oneRun, "", "", false, true
	}
	switch {
	case f.NArg() == 0:
		return nil, usageError("no command given; try: hangwatch --timeout 20s -- ./my_test")
	case f.given("poll") && cfg.Poll < time.Millisecond:
		return nil, usageError("--poll must be at least 1ms")
	case f.runs < 1 || f.runs > maxRuns:
		return nil, usageError(fmt.Sprintf("--repeat %d is not between 1 and %d", f.runs, maxRuns))
	case f.jobs < 1:
		return nil, usageError(fmt.Sprintf("--jobs %d is less than 1", f.jobs))
	case f.given("jobs") && !f.given("repeat"):
		return nil, usageError("--jobs needs --repeat")
	}
	return f, errors.Join(cfg.Check(), checkPaths(cfg.KernelLog, cfg.GPU.Sysfs))
}

func run(args []string) (int, error) {
	f, err := parseRunFlags(args)
	if err != nil {
		return 0, err
	}
	if f.version {
		fmt.Println(versionText())
		return 0, nil
	}
	ownRank, size := rank.Of(os.Environ())
	if err := f.publisher.Check(ownRank); err != nil {
		return 0, err
	}
	signals := subscribe()
	go warmUpExec()
	hasPeers := ownRank != nil && size != 1
	var r *report.Report
	switch {
	case f.given("repeat") && f.oneRun == "":
		r, err = runRepeatedly(f, args, signals.wait())
	case !hasPeers:
		r, err = runOnce(f, signals, nil)
	case !f.detached && f.oneRun == "" && !relay.InForeground():
		return runDetached(slices.Concat([]string{os.Args[0], "--" + detachedFlag}, args), signals.wait())
	default:
		r, err = runOnce(f, signals, ownRank)
	}
	if err != nil {
		return 0, err
	}
	if r.Outcome == report.OutcomeInterrupted && r.ExitCode == 128+int(unix.SIGINT) {
		dieOfInterrupt()
	}
	return r.ExitCode, nil
}

// warmUpExec has package os try out pidfds now. It does so once, with a fork, which would else delay the command's start.
func warmUpExec() {
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
}

// newHost lends this whole process to the run. ownRank is set if the command is one of several ranks.
func newHost(f *runFlags, signals subscription, ownRank *int) *watch.Host {
	host := &watch.Host{
		Signals: signals.signals, Subscribed: signals.ready,
		KeepsReports: f.publisher.Wanted(), Copier: []string{"/proc/self/exe", copyCommand},
	}
	if !f.given("heartbeat") {
		host.Heartbeat = heartbeatAfter
	}
	needed := append(f.publisher.Paths(), f.cfg.KernelLog)
	host.Started = func(pid int) {
		// A launcher takes the end of a rank's socket for its death, and would not wait for its status.
		if ownRank != nil {
			f.publisher.MarkPending(pid, *ownRank)
			return
		}
		time.AfterFunc(releaseAfter, func() {
			inherited.Release([]int{unix.Stdin}, needed)
			if startsMore := f.cfg.RerunTraced || f.cfg.OnHang != ""; !startsMore {
				inherited.Release(inherited.Descriptors(), needed)
			}
		})
	}
	host.CloseStdout = func() { inherited.Release([]int{unix.Stdout}, needed) }
	host.Publish = func(r *report.Report, stage publish.Stage, log publish.Log) {
		surviveClosedStdout()
		f.publisher.Deliver(r, stage, log)
	}
	return host
}

func runOnce(f *runFlags, signals subscription, ownRank *int) (*report.Report, error) {
	host := newHost(f, signals, ownRank)
	start := func(path string, argv []string) (*report.Report, error) {
		cmd := &exec.Cmd{Path: path, Args: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
		return watch.Run(context.Background(), cmd, f.cfg, host)
	}
	path, err := lookPath(f.Arg(0))
	if err != nil {
		return nil, cannotRun(f.Arg(0), err)
	}
	r, err := start(path, f.Args())
	if r == nil && errors.Is(err, unix.ENOEXEC) && isText(path) { // a script with no #! line
		r, err = start("/bin/sh", slices.Concat([]string{"/bin/sh", path}, f.Args()[1:]))
	}
	if r != nil {
		return r, nil
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Op == "fork/exec" {
		err = cannotRun(f.Arg(0), failed.Err)
	}
	return nil, err
}

func runRepeatedly(f *runFlags, args []string, signals <-chan os.Signal) (*report.Report, error) {
	if _, err := lookPath(f.Arg(0)); err != nil {
		return nil, cannotRun(f.Arg(0), err)
	}
	surviveClosedStdout()
	r, err := repeat.Run(repeat.Options{
		Runs: f.runs, Jobs: f.jobs, Signals: signals, Patience: cmp.Or(f.cfg.Timeout, f.cfg.Idle),
		Argv:    func(path string) []string { return slices.Concat([]string{os.Args[0], "--" + oneRunFlag, path}, args) },
		Publish: func(r *report.Report, say func(string)) { f.publisher.Deliver(r, publish.Final, publish.Log{Say: say}) },
	})
	if broken, ok := errors.AsType[*repeat.StatusError](err); ok && broken.Status > 0 {
		err = exitError{err, broken.Status}
	}
	return r, err
}
