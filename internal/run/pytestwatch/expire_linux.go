package pytestwatch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/deliver/publish"
	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

// mostInterruptions is how often a test may swallow its failure before pytest is ended.
const mostInterruptions = 3

// expire fails the test or, if the interpreter does not come back, ends pytest and returns io.EOF.
func (w *watcher) expire(arm order, rep *report.Report) error {
	if arm.Interruptions > 0 && w.latest != nil {
		rep = w.latest // it shows the hang, and the new one only what came of our interruption
	}
	if !arm.canFail() {
		return w.abandon(arm, rep, "no test was running")
	}
	children := w.childrenOf(arm.Since, rep)
	if w.dumps.endedContextBeyond(w.PID, children) {
		return w.abandon(arm, rep, "the GPU dump has ended the session's CUDA context")
	}
	if arm.Interruptions >= mostInterruptions {
		return w.abandon(arm, rep, "the test went on each time that it was interrupted")
	}
	// The signal goes first, so that the test does not run on when its child dies.
	if w.Interrupt > 0 && procfile.ReadStatus(procfile.Dir(w.PID)).Caught.Has(w.Interrupt) {
		_ = unix.Tgkill(w.PID, w.PID, unix.Signal(w.Interrupt))
	}
	rep.Survivors = end(children)

	for deadline := now() + w.Grace; ; {
		next, err := w.await(deadline)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return w.abandon(arm, w.completed(arm, rep), fmt.Sprintf("the interpreter did not come back within %v", w.Grace))
		case err != nil: // pytest has died meanwhile
			return w.abandon(arm, rep, "")
		case next.Do == "collect":
			w.publish(rep)
			return w.send(finding{Text: arm.Prefix + rep.Text(), Python: hasFrame(rep, func(report.Frame) bool { return true })})
		}
	}
}

func (w *watcher) tree() *procpoll.Sample {
	return procpoll.Tree{Root: w.PID, Marker: w.marker}.List(nil)
}

// childrenOf returns the processes that the test started, and those that are to blame whoever started them.
func (w *watcher) childrenOf(since moment, rep *report.Report) []procpoll.Process {
	blamed := map[int]bool{}
	for _, p := range rep.Processes {
		blamed[p.PID] = slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Blamed })
	}
	var children []procpoll.Process
	doomed := map[int]bool{}
	for _, p := range w.tree().Processes {
		if p.PID == w.PID || p.PID == os.Getpid() {
			continue
		}
		// What a fixture's server starts belongs to the fixture, however young it is.
		inherited, hasParent := doomed[p.PPID]
		startedByTest := !hasParent && since.precedes(p.PID, p.Started)
		if doomed[p.PID] = inherited || blamed[p.PID] || startedByTest; doomed[p.PID] {
			children = append(children, p)
		}
	}
	return children
}

// end ends the processes and whatever they start meanwhile, and returns the survivors.
func end(processes []procpoll.Process) []int {
	if len(processes) == 0 {
		return nil
	}
	return watch.End(procpoll.Tree{}, &procpoll.Sample{Processes: processes}, unix.SIGTERM, watch.DefaultKillAfter, func() {})
}

// completed looks again if pytest is to blame and sparing it has cost its native stack.
func (w *watcher) completed(arm order, rep *report.Report) *report.Report {
	unread := func(t report.Thread) bool {
		lacksStack := t.CapturedBy == "" || t.StackError != ""
		return t.Blamed && t.State == "R" && lacksStack
	}
	if len(rep.Processes) > 0 && slices.ContainsFunc(rep.Processes[0].Threads, unread) {
		if again := inspect(context.Background(), w.PID, w.options(arm, watch.DefaultSample/2)); len(again.Processes) > 0 {
			again.GPU = rep.GPU
			w.addEvidence(again, nil)
			return again
		}
	}
	return rep
}

// publish writes the report's files and tells GitHub, once for each report.
func (w *watcher) publish(rep *report.Report) {
	if rep == w.latest {
		return
	}
	w.latest = rep
	w.reports++
	var p publish.Publisher
	if w.Reports != "" {
		name := filepath.Join(strings.ReplaceAll(w.Reports, "%", "%%"), fmt.Sprintf("%s.%d.%d", fileName(rep.Test), w.PID, w.reports))
		p.JSON, p.HTML = name+".json", name+".html"
	}
	say(strings.TrimPrefix(p.Stage(rep, publish.Final), rep.Text()))
}

// fileName spells a test's id with what every file system and artifact store takes.
func fileName(test string) string {
	const longest = 150
	words := strings.FieldsFunc(test, func(c rune) bool {
		inWord := unicode.IsLetter(c) || unicode.IsDigit(c) || c == '_'
		return c > unicode.MaxASCII || !inWord
	})
	name := strings.Join(words, "-")
	return name[max(0, len(name)-longest):]
}

// say prints on pytest's real stderr, past its unfinished line. It gives up if nobody reads.
func say(text string) {
	const patience = 3 * time.Second
	if text == "" {
		return
	}
	_, _ = stall.Within(patience, func() error {
		// Unlike os.Stderr, this file does not end the process when its reader has gone.
		fd, err := unix.Dup(unix.Stderr)
		if err != nil {
			return err
		}
		stderr := os.NewFile(uintptr(fd), "stderr")
		defer stderr.Close()
		_, err = stderr.WriteString("\n" + text)
		return err
	})
}
