// Package publish delivers a report to the files, the log and the CI system that asked for it.
package publish

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hangwatch/hangwatch/internal/deliver/embedded"
	"github.com/hangwatch/hangwatch/internal/deliver/github"
	"github.com/hangwatch/hangwatch/internal/system/stall"
	"github.com/hangwatch/hangwatch/report"
)

// A Publisher holds the report flags of one invocation.
type Publisher struct {
	// Paths may hold %p for the command's pid and %r for its rank; "-" is stdout.
	JSON, JUnit, HTML string
	Embed             bool
	Color             bool
	// Quiet leaves the text and CI to the hangwatch that started this one.
	Quiet bool

	printed         string
	saved, embedded bool
	failed          map[string]bool
}

type target struct {
	flag, path string
	render     func(io.Writer) error
}

func (p *Publisher) targets(r *report.Report) []target {
	rank := cmp.Or(r.Rank, new(int))
	expand := strings.NewReplacer("%%", "%", "%p", strconv.Itoa(r.PID), "%r", strconv.Itoa(*rank))
	var targets []target
	for _, t := range []target{{"--json", p.JSON, r.WriteJSON}, {"--junit", p.JUnit, r.WriteJUnit}, {"--html", p.HTML, r.WriteHTML}} {
		if t.path != "" {
			targets = append(targets, target{t.flag, expand.Replace(t.path), t.render})
		}
	}
	return targets
}

// Wanted reports whether even the report of a success is asked for.
func (p *Publisher) Wanted() bool { return p.JSON != "" || p.JUnit != "" || p.HTML != "" || p.Embed }

// Check refuses a path that cannot be written. rank may be nil.
func (p *Publisher) Check(rank *int) error {
	if !p.Wanted() {
		return nil
	}
	targets := p.targets(&report.Report{Rank: rank})
	for i, t := range targets {
		if err := probe(t.path); err != nil {
			return fmt.Errorf("%s %s cannot be written: %w", t.flag, t.path, err)
		}
		if j := slices.IndexFunc(targets[:i], func(other target) bool { return other.path == t.path }); j >= 0 && t.path != os.DevNull {
			return fmt.Errorf("%s and %s both name %s", targets[j].flag, t.flag, t.path)
		}
	}
	return nil
}

// Print writes the files and prints the text on stdout, for a subcommand.
func (p *Publisher) Print(r *report.Report) error {
	var errs []error
	targets := p.targets(r)
	for _, t := range targets {
		if err := write(t.path, unwatched, t.render); err != nil {
			errs = append(errs, fmt.Errorf("%s %s could not be written: %w", t.flag, t.path, err))
		}
	}
	if toStdout := slices.ContainsFunc(targets, func(t target) bool { return stdStream(t.path) == os.Stdout }); !toStdout {
		_, err := io.WriteString(os.Stdout, p.text(r))
		errs = append(errs, err)
	}
	_, _ = io.WriteString(os.Stderr, p.block(r)+p.tellGitHub(r))
	return errors.Join(errs...)
}

// Paths returns the files that a report goes to, with /dev/stdout for "-".
func (p *Publisher) Paths() []string {
	paths := []string{p.JSON, p.JUnit, p.HTML, os.Getenv("GITHUB_STEP_SUMMARY")}
	if slices.Contains(paths, "-") {
		paths = append(paths, "/dev/stdout")
	}
	return paths
}

// Stage is [Publisher.Deliver] for a caller that prints afterwards. It returns what to add to stderr.
func (p *Publisher) Stage(r *report.Report, stage Stage) string {
	var said strings.Builder
	p.Deliver(r, stage, Log{Say: func(text string) { said.WriteString(text) }})
	return said.String()
}

// Deliver prints what is new of the report, and then saves the files. A cancelled job may not live to see those.
func (p *Publisher) Deliver(r *report.Report, stage Stage, log Log) {
	if stage == Buried {
		log.Say(p.reminder())
		return
	}
	changed := stage != Final || !p.saved || r.Rerun != nil || len(r.Survivors) > 0
	switch {
	case p.Quiet:
	case stage == Draft:
		log.Say(interim(r))
	default:
		p.announce(r, changed, log.Say)
	}
	log.Say(p.save(r, changed, stage == Final, log.GiveUp))
}

// interim is worded as a heartbeat is, so that "hangwatch:" still marks the start of the report.
func interim(r *report.Report) string {
	lines := strings.SplitN(r.Text(), "\n", 3)
	return fmt.Sprintf("[hangwatch] so far: %s\n[hangwatch] %s\n[hangwatch] gathering what was asked for\n",
		strings.TrimPrefix(lines[0], "hangwatch: "), strings.TrimSpace(lines[1]))
}

func (p *Publisher) announce(r *report.Report, changed bool, say func(string)) {
	first := p.printed == ""
	hasNews := changed || first
	if hasNews && noteworthy(r) {
		// What is learnt after the tree has ended comes at the end of the text.
		whole := p.text(r)
		say(strings.TrimPrefix(whole, p.printed))
		if p.printed = whole; first {
			say(p.tellGitHub(r))
		}
	}
	if !p.embedded {
		say(p.block(r))
		p.embedded = true
	}
}

// reminder returns the first lines of what was printed.
func (p *Publisher) reminder() string {
	const most = 12
	if p.printed == "" {
		return ""
	}
	first, _, _ := strings.Cut(p.printed, "\n\n")
	lines := strings.Split(strings.TrimSuffix(first, "\n"), "\n")
	return "\n[hangwatch] the output above came as the job was ended; the report before it began:\n" + strings.Join(lines[:min(len(lines), most)], "\n") + "\n"
}

// save returns a line for each file that it could not write.
func (p *Publisher) save(r *report.Report, files, streams bool, giveUpOnStream func(time.Duration) bool) (problems string) {
	if !p.Wanted() {
		return ""
	}
	p.saved = true
	for _, t := range p.targets(r) {
		if p.failed[t.path] {
			continue
		}
		var isStream atomic.Bool // even finding that out may block
		giveUp := func(stalled time.Duration) bool {
			if isStream.Load() && giveUpOnStream != nil {
				return giveUpOnStream(stalled)
			}
			return stalled > stall.Patience
		}
		err := stall.Guard(giveUp, func(watched stall.Wrap) error {
			due := files
			if inPlace(t.path) {
				due = streams
				isStream.Store(true)
			}
			if !due {
				return nil
			}
			return write(t.path, watched, t.render)
		})
		if err != nil {
			if p.failed == nil {
				p.failed = map[string]bool{}
			}
			p.failed[t.path] = true
			problems += fmt.Sprintf("hangwatch: %s %s could not be written: %v\n", t.flag, t.path, err)
		}
	}
	return problems
}

// noteworthy is false for a success, and for a failure of which the report would say nothing new.
func noteworthy(r *report.Report) bool {
	if len(r.Runs) > 0 {
		return true
	}
	if r.Verdict == nil {
		return false
	}
	endedByItself := r.Outcome == report.OutcomeExited || r.Outcome == report.OutcomeSignaled
	explained := r.Verdict.Kind != report.Unknown || len(r.Verdict.Notes) > 0 || len(r.Faults) > 0
	kernelSpoke := slices.ContainsFunc(r.KernelLog.Records, func(k report.KernelRecord) bool { return !k.BeforeStart && !k.Harmless })
	agentMissing := slices.ContainsFunc(r.Gaps, func(g report.Gap) bool { return g.Source == "debug_agent" })
	return !endedByItself || explained || kernelSpoke || agentMissing
}

func (p *Publisher) text(r *report.Report) string {
	if p.Color {
		return r.ColorText()
	}
	return r.Text()
}

func (p *Publisher) block(r *report.Report) string {
	var block strings.Builder
	if p.Embed {
		if err := safely(&block, func(w io.Writer) error { return embedded.Write(w, r) }); err != nil {
			return "hangwatch: --embed: " + err.Error() + "\n"
		}
	}
	return block.String()
}

// tellGitHub adds to the job's summary, and returns the annotations.
func (p *Publisher) tellGitHub(r *report.Report) (annotations string) {
	if os.Getenv("GITHUB_ACTIONS") != "true" || !r.Failed() || !github.SpeaksForJob(r) {
		return ""
	}
	defer func() {
		if cause := recover(); cause != nil {
			annotations += fmt.Sprintf("hangwatch: the annotation could not be written: %v\n", cause)
		}
	}()
	if path := os.Getenv("GITHUB_STEP_SUMMARY"); path != "" {
		err := overwrite(path, os.O_APPEND|os.O_CREATE, unwatched, func(w io.Writer) error {
			_, err := io.WriteString(w, github.Summary(r))
			return err
		})
		if err != nil {
			annotations = fmt.Sprintf("hangwatch: the job summary %s could not be written: %v\n", path, err)
		}
	}
	failures := []*report.Report{r}
	if len(r.Runs) > 0 {
		failures = nil
	}
	for _, run := range r.Runs {
		if run.Report != nil {
			failures = append(failures, run.Report)
		}
	}
	for _, failure := range failures {
		annotations += strings.TrimSuffix(github.Annotation(failure, os.Getenv("GITHUB_WORKSPACE")), "\n") + "\n"
	}
	return annotations
}
