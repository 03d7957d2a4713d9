package pytestwatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/report"
)

// exitTestsFailed is pytest's status when a test has failed.
const exitTestsFailed = 1

type watcher struct {
	link
	settings
	fallback
	// dumps is nil unless CUDA's core dump is armed.
	dumps *dumps
	// marker is in the environment of pytest's descendants, orphans included.
	marker string
	// latest is the report of the last limit that fired.
	latest *report.Report
	// reports counts those so far.
	reports int
}

// Serve watches the pytest process at the other end of socket until that ends.
func Serve(socket *os.File) error {
	w := &watcher{link: link{socket: socket}}
	err := w.greet()
	defer w.dumps.close()
	for next := (order{}); err == nil; {
		switch next.Do {
		case "arm":
			next, err = w.guard(next)
		case "collect":
			next, err = order{}, w.send(finding{})
		case "faults":
			next, err = order{}, w.send(w.gpuFault(next.Test))
		default:
			next, err = w.await(never)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (w *watcher) await(deadline time.Duration) (order, error) {
	for {
		var next order
		if err := w.receive(&next, deadline); err != nil || next.Do != "fallback" {
			return next, err
		}
		w.fallback = next.fallback
	}
}

func (w *watcher) greet() error {
	if err := w.receive(&w.settings, never); err != nil {
		return err
	}
	if w.Protocol != protocol {
		return errors.New("this binary and the pytest plugin are of different versions: install both from one checkout")
	}
	stat, ok := procfile.ReadStat(w.PID)
	if !ok {
		return fmt.Errorf("/proc does not show pytest, process %d", w.PID)
	}
	w.pytest, w.started = w.PID, stat.Started

	const variable = "HANGWATCH_PYTEST"
	id := strconv.FormatUint(shim.NewID(), 16)
	w.marker = variable + "=" + id
	answer := welcome{PID: os.Getpid(), Environ: map[string]string{variable: id}}
	if procfile.PtraceScope() == 1 {
		answer.admitUnderYama(os.Environ())
	}
	if w.GPUDump {
		w.dumps = armDumps(&answer)
	}
	return w.send(answer)
}

// admitUnderYama has pytest and its children name the watcher, which is no
// ancestor of theirs. The shim does only that: it is given no watcher's id, so it holds no signal.
func (a *welcome) admitUnderYama(environ []string) {
	a.Yama = true
	path, err := shim.Install()
	if err != nil {
		return // the report names the children that it cannot read
	}
	a.Environ["HANGWATCH_PTRACER"] = strconv.FormatInt(int64(a.PID), 16)
	for _, entry := range shim.Preload(environ, path) {
		if name, value, _ := strings.Cut(entry, "="); !slices.Contains(environ, entry) {
			a.Environ[name] = value
		}
	}
}

// guard keeps one deadline, and returns the order to follow next.
func (w *watcher) guard(arm order) (order, error) {
	// The threads are observed before the deadline, so that the snapshot is taken right at it.
	sample := min(watch.DefaultSample, arm.Limit/2)
	if next, err := w.await(arm.Deadline - sample); !errors.Is(err, os.ErrDeadlineExceeded) {
		return next, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	opts, gate, taken := w.options(arm, sample), make(chan struct{}), make(chan *report.Report, 1)
	opts.GPU = w.dumps.options()
	opts.Gate, opts.SpareRoot = gate, arm.canFail()
	go func() { taken <- inspect(ctx, w.PID, opts) }()
	if next, err := w.await(arm.Deadline); !errors.Is(err, os.ErrDeadlineExceeded) {
		return next, err
	}

	if !w.isSuspended() {
		// An inspection passes over the dumps from before it, and a fault may be why the test hangs.
		faults := w.dumps.faultedKernels(w.PID)
		close(gate)
		if rep := <-taken; !atPrompt(rep) {
			w.addEvidence(rep, faults)
			return order{}, w.expire(arm, rep)
		}
	}
	arm.Deadline = now() + arm.Limit
	return arm, nil
}

func (w *watcher) options(arm order, sample time.Duration) watch.InspectOptions {
	return watch.InspectOptions{
		Evidence: watch.Evidence{Locals: w.Locals, Mine: w.Mine},
		Sample:   sample, Final: true, Marker: w.marker, Test: arm.subject(), ExitCode: exitTestsFailed,
		Limit: &report.Limit{Flag: arm.flag(), Seconds: report.SecondsOf(arm.Limit)},
	}
}

// inspect always returns a report, as the test must fail even when nothing can be read.
func inspect(ctx context.Context, pid int, opts watch.InspectOptions) *report.Report {
	rep, err := watch.Inspect(ctx, pid, opts)
	if err == nil {
		cutRunner(rep)
		return rep
	}
	return &report.Report{
		Schema: report.Schema, PID: pid, Test: opts.Test, Outcome: report.OutcomeTimeout, Limit: opts.Limit, ExitCode: opts.ExitCode,
		Verdict: &report.Verdict{Kind: report.Unknown, Certainty: report.Likely, Blame: report.BlameUnknown, Summary: "it was still running"},
		Gaps:    []report.Gap{{Source: "stacks", Reason: err.Error(), Remedy: `see "hangwatch doctor"`}},
	}
}

// cutRunner ends each stack where pytest calls the test. The thirty frames below are always the same.
func cutRunner(rep *report.Report) {
	for _, p := range rep.Processes {
		for i := range p.Threads {
			t := &p.Threads[i]
			user := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return f.User })
			hook := slices.IndexFunc(t.Frames, func(f report.Frame) bool { return strings.Contains(f.File, "/pluggy/") })
			if user >= 0 && hook > user {
				kept := slices.Clone(t.Frames[:hook])
				kept[hook-1].Omitted += len(t.Frames) - hook
				t.Frames = kept
			}
		}
	}
}

// isSuspended reports whether a person holds pytest, by Ctrl-Z or in a native debugger.
func (w *watcher) isSuspended() bool {
	stat, _ := procfile.ReadStat(w.PID)
	byKeyboard := stat.State == 'T' && stat.TTY != 0
	return byKeyboard || stat.State == 't'
}

// atPrompt reports whether pytest waits in a Python debugger that did not tell the plugin.
func atPrompt(rep *report.Report) bool {
	return hasFrame(rep, func(f report.Frame) bool {
		inDebugger := strings.HasSuffix(f.File, "/pdb.py") || strings.HasSuffix(f.File, "/pudb/debugger.py")
		return inDebugger && strings.HasSuffix(f.Function, "interaction")
	})
}

// hasFrame reports whether a Python frame of pytest's own process matches.
func hasFrame(rep *report.Report, matches func(report.Frame) bool) bool {
	return len(rep.Processes) > 0 && slices.ContainsFunc(rep.Processes[0].Threads, func(t report.Thread) bool {
		return slices.ContainsFunc(t.Frames, func(f report.Frame) bool { return f.Language == "python" && matches(f) })
	})
}
