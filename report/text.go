package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// screenLines is the height of the first screen, which must carry the answer.
const screenLines = 25

// Text returns the report for people to read. Text from the watched program is
// escaped, so that neither a terminal nor a CI runner acts on it.
func (r *Report) Text() string { return r.orBareStacks(func() string { return r.text(false) }) }

// ColorText is [Report.Text] with a terminal's colour codes.
func (r *Report) ColorText() string { return r.orBareStacks(func() string { return r.text(true) }) }

// A style is the parameter of a colour code.
type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	alarm  style = "1;31"
	accent style = "1;36"
)

type textLine struct {
	style style
	text  string
}

// A page is text in the making. Nothing in it is escaped yet.
type page []textLine

func (p *page) add(s style, format string, args ...any) {
	*p = append(*p, textLine{s, fmt.Sprintf(format, args...)})
}

// section adds lines after a blank one, if there are any.
func (p *page) section(lines page) {
	if len(lines) > 0 {
		*p = append(append(*p, textLine{}), lines...)
	}
}

func (r *Report) text(color bool) string {
	var out strings.Builder
	for _, line := range r.page() {
		if color && line.style != plain {
			out.WriteString("\x1b[" + string(line.style) + "m" + escapeText(line.text) + "\x1b[0m\n")
		} else {
			out.WriteString(escapeText(line.text) + "\n")
		}
	}
	return out.String()
}

func (r *Report) page() page {
	p := page{{alarm, r.headline()}}
	if !r.Failed() {
		p[0].style = bold
	}
	if len(r.Runs) > 0 {
		return append(p, r.runLines()...)
	}
	if r.Verdict == nil {
		p.section(r.checkLines())
		p.section(r.kernelLogLines(len(r.KernelLog.Records)))
		p.section(r.deviceLines(true))
		p.section(r.gapLines())
		return p
	}
	p = append(p, r.verdictLines()...)
	stacks, footer := r.newStackView(), r.footerLines()
	p = append(p, stacks.firstScreen(screenLines-len(p)-len(footer)-2)...)
	p.section(append(stacks.othersLine(), footer...))

	p.section(r.otherRankLines())
	p.section(r.faultLines())
	p.section(r.kernelLines())
	p = append(p, stacks.details()...)
	p.section(r.kernelLogLines(12))
	p.section(r.deviceLines(r.Verdict.Kind == GPUWait || r.Verdict.Kind == GPUFault || r.Verdict.Blame == BlameMachine))
	p.section(r.tailLines())
	p.section(r.gapLines()[min(len(r.Gaps), footerGaps):])
	p.section(r.hookLines())
	// These come last, as they are known only after the rest has been printed.
	if len(r.Survivors) > 0 {
		p.section(page{{alarm, fmt.Sprintf("still alive after SIGKILL, stuck in the kernel or another user's: pids %v", r.Survivors)}})
	}
	p.section(r.rerunLines())
	return p
}

// Headline returns the first line of [Report.Text].
func (r *Report) Headline() string { return escapeText(r.headline()) }

func (r *Report) headline() string {
	switch {
	case len(r.Runs) > 0:
		return "hangwatch: " + r.runsSummary()
	case len(r.Checks) > 0:
		return "hangwatch: what can be read on " + cmp.Or(r.Host, "this machine")
	case r.Verdict == nil && r.Outcome == OutcomeSnapshot:
		return "hangwatch: " + r.kernelLogSummary()
	case r.Verdict == nil:
		return fmt.Sprintf("hangwatch: exited with status %d after %v", r.ExitCode, r.Elapsed)
	}
	line := "hangwatch: " + string(r.Verdict.Kind)
	if r.Verdict.Kind != Unknown {
		line += " (" + string(r.Verdict.Certainty) + ")"
	}
	if r.Test != "" {
		line += " in " + r.Test
	}
	return line + ", " + r.ending()
}

func (r *Report) ending() string {
	switch {
	case r.Outcome == OutcomeIdle && r.Limit != nil:
		return fmt.Sprintf("ended after %v of silence", r.Limit.Seconds)
	case r.Limit != nil && r.Limit.Flag == "--test-timeout":
		return fmt.Sprintf("ended at the %v limit for a test", r.Limit.Seconds)
	case r.Limit != nil:
		return fmt.Sprintf("ended at the %v limit", r.Limit.Seconds)
	case r.Outcome == OutcomeInterrupted:
		return fmt.Sprintf("cancelled after %v", r.Elapsed)
	case r.Outcome == OutcomeSignaled:
		return fmt.Sprintf("killed by %s after %v", r.Signal, r.Elapsed)
	case r.Outcome == OutcomeExited:
		return fmt.Sprintf("exit status %d after %v", r.ExitCode, r.Elapsed)
	case r.Outcome == OutcomeSnapshot && len(r.Processes) == 0:
		return "in a GPU core dump"
	case r.Outcome == OutcomeSnapshot:
		return fmt.Sprintf("in a snapshot of pid %d", r.PID)
	}
	return fmt.Sprintf("ended after %v", r.Elapsed)
}

func (r *Report) verdictLines() (p page) {
	const mostLinks, mostNotes = 4, 4
	v := r.Verdict
	p.add(bold, "  %s", v.Summary)
	table, _ := rankLines(r.Ranks, screenRanks)
	p = append(p, table...)
	for i, link := range v.Chain {
		// The end of a chain matters most.
		if cut := len(v.Chain) - mostLinks; cut > 1 && i >= 1 && i <= cut {
			if i == 1 {
				p.add(dim, "    ... %d more waits", cut)
			}
			continue
		}
		p.add(plain, "    %s %s", link.Waiter, link.Text)
	}
	for _, note := range v.Notes[:min(len(v.Notes), mostNotes)] {
		p.add(plain, "  %s", note)
	}
	if len(r.Faults) > 0 {
		p.add(plain, "  the output said: %s", shorten(r.Faults[0].Message, 200))
	}
	if record, ok := r.chiefRecord(); ok {
		context := record.context()
		if record.Class == "xid" && record.Job == "" && v.Kind != GPUFault && record.Blame == BlameProgram {
			context += ", perhaps another job's"
		}
		p.add(plain, "  kernel log, %s: %s", context, shorten(record.Message, 200))
	}
	switch {
	case v.Blame == BlameMachine:
		p.add(alarm, "  blame: the machine, likely; not the test")
	case v.Kind == GPUWait || v.Kind == GPUFault:
		if v.Blame == BlameProgram {
			p.add(plain, "  blame: the program, likely; not the machine")
		} else {
			p.add(plain, "  blame: not known; nothing tells the program from the machine")
		}
	}
	if v.Advice != "" {
		p.add(plain, "  next: %s", v.Advice)
	}
	return p
}

// footerGaps is how many gaps the first screen names.
const footerGaps = 2

// footerLines end the first screen.
func (r *Report) footerLines() (p page) {
	if n := len(r.OutputTail); n > 0 {
		last := r.OutputTail[n-1]
		p.add(plain, "last output, %v ago: %s%s", r.Elapsed-last.At, shorten(last.Text, 200), times(last.Count))
	} else if r.Progress.Watched {
		p.add(plain, "last output: none")
	}
	// The culprit's buffer, else the first that holds anything.
	buffers := r.culprits()
	for i := range r.Processes {
		buffers = append(buffers, located{process: &r.Processes[i]})
	}
	if i := slices.IndexFunc(buffers, func(l located) bool { return strings.TrimSpace(l.process.UnflushedOutput) != "" }); i >= 0 {
		text := strings.TrimRight(buffers[i].process.UnflushedOutput, "\r\n")
		p.add(accent, "printed but never flushed: %s", shorten(text[strings.LastIndexByte(text, '\n')+1:], 200))
	}
	return append(p, r.gapLines()[:min(len(r.Gaps), footerGaps)]...)
}

func (r *Report) gapLines() (p page) {
	// Nearly every container lacks these two, so any other gap says more.
	common := func(g Gap) int { return slices.Index([]string{"kernel_log", "kernel_stack"}, g.Source) }
	gaps := slices.Clone(r.Gaps)
	slices.SortStableFunc(gaps, func(a, b Gap) int { return common(a) - common(b) })
	for _, gap := range gaps {
		s := dim
		if gap.Source == "debug_agent" || gap.Source == "gpu_debugger" || gap.Source == "gpu_dump" {
			s = alarm // it was asked for
		}
		p.add(s, "not read: %s: %s; %s", strings.ReplaceAll(gap.Source, "_", " "), gap.Reason, gap.Remedy)
	}
	return p
}

func (r *Report) tailLines() (p page) {
	const most = 8
	if len(r.OutputTail) > 1 {
		p.add(bold, "output, last lines")
		p.quote(r.OutputTail, most)
	}
	shown := 0
	for _, process := range r.Processes {
		lines := strings.Split(strings.TrimRight(process.UnflushedOutput, "\r\n"), "\n")
		if len(lines) > 1 && shown < most/2 {
			shown++
			p.add(bold, "printed by pid %d but never flushed", process.PID)
			for _, line := range lines[max(0, len(lines)-most):] {
				p.add(plain, "  | %s", shorten(line, 200))
			}
		}
	}
	return p
}

func (p *page) quote(lines []Line, most int) {
	for _, line := range lines[max(0, len(lines)-most):] {
		p.add(plain, "  | %s%s", shorten(line.Text, 200), times(line.Count))
	}
}

func (r *Report) hookLines() (p page) {
	const most = 40
	if h := r.OnHang; h != nil {
		if h.TimedOut {
			p.add(bold, "--on-hang was ended at its deadline")
		} else {
			p.add(bold, "--on-hang exited with status %d", h.ExitCode)
		}
		for _, line := range h.Output[max(0, len(h.Output)-most):] {
			p.add(plain, "  | %s", shorten(line, 200))
		}
	}
	return p
}

func times(count int) string {
	if count > 1 {
		return fmt.Sprintf("  (%d times)", count)
	}
	return ""
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

func shorten(text string, most int) string {
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "..."
	}
	return text
}

// escapeText spells out control characters, and breaks what CI runners take for commands.
func escapeText(line string) string {
	var out strings.Builder
	for _, c := range line {
		switch {
		case c == '\t':
			out.WriteByte(' ')
		case unicode.IsPrint(c):
			out.WriteRune(c)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(c), "'"))
		}
	}
	text := strings.ReplaceAll(strings.ReplaceAll(out.String(), "##[", `##\[`), "##vso[", `##vso\[`)
	if strings.HasPrefix(strings.TrimSpace(text), "::") {
		return strings.Replace(text, "::", `\::`, 1)
	}
	return text
}
