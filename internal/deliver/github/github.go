// Package github draws a report for GitHub Actions: an annotation and a job summary.
package github

import (
	"path"
	"strconv"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

const (
	// firstScreen is the number of lines of the text report that carry the answer.
	firstScreen = 25
	// maxMessage and maxTitle, in bytes, are within what GitHub shows of an annotation.
	maxMessage = 4000
	maxTitle   = 250
	// maxText keeps a summary under GitHub's 1 MiB even if its fences are as long as its text.
	maxText = 256 << 10
)

// SpeaksForJob reports whether r's verdict is the whole job's. One rank's is not: its line is most often
// an innocent one, where it waits for another rank, so the merged report speaks for all.
func SpeaksForJob(r *report.Report) bool {
	return r.Rank == nil || r.WorldSize == 1 || len(r.Ranks) > 0
}

// Annotation returns a workflow command, without a newline, that marks the culprit's line
// with the first screen of the report. workspace is the checkout, or empty.
func Annotation(r *report.Report, workspace string) string {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer(":", "%3A", ",", "%2C")
	escaped := func(value string) string { return property.Replace(data.Replace(printable(value))) }

	command := "::error "
	if at, ok := r.Location(); ok && at.File != "" {
		command += "file=" + escaped(relative(at.File, workspace)) + ","
		if at.Line > 0 {
			command += "line=" + strconv.Itoa(at.Line) + ","
		}
	}
	message, _ := splitLines(r.Text(), firstScreen)
	return command + "title=" + escaped(cut(r.Headline(), maxTitle)) + "::" + data.Replace(cut(strings.TrimSpace(message), maxMessage))
}

// relative returns the path by which the repository knows a file inside the workspace.
func relative(file, workspace string) string {
	file = path.Clean(file)
	if workspace == "" {
		return file
	}
	return strings.TrimPrefix(file, strings.TrimSuffix(path.Clean(workspace), "/")+"/")
}

// Summary returns Markdown to append to the file that GITHUB_STEP_SUMMARY names.
func Summary(r *report.Report) string {
	const moreLines = 2 * firstScreen
	_, text := splitLines(r.Text(), 1)
	if len(text) > maxText {
		text = cut(text, maxText) + "\n[cut at 256 KiB; the job's log has the rest]\n"
	}
	shown, folded := splitLines(text, moreLines)

	summary := "\n### " + literal(cut(r.Headline(), maxMessage)) + "\n\n"
	if strings.TrimSpace(shown) != "" {
		summary += fenced(shown)
	}
	if strings.TrimSpace(folded) != "" {
		summary += "<details><summary>The rest of the report</summary>\n\n" + fenced(folded) + "</details>\n\n"
	}
	return summary
}

// fenced returns a code block whose fence is longer than any row of backticks in text.
func fenced(text string) string {
	longest, run := 2, 0
	for _, c := range []byte(text) {
		if run++; c != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	return fence + "text\n" + strings.Trim(text, "\n") + "\n" + fence + "\n\n"
}

// literal writes as character references whatever Markdown could take for markup.
func literal(line string) string {
	var b strings.Builder
	for _, r := range line {
		if strings.ContainsRune("\\`*_[]<>&#|~!$@", r) {
			b.WriteString("&#" + strconv.Itoa(int(r)) + ";")
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsGraphic(r) {
			return r
		}
		return '?'
	}, s)
}

func splitLines(text string, n int) (first, rest string) {
	lines := strings.SplitAfterN(text, "\n", n+1)
	if len(lines) <= n {
		return text, ""
	}
	return text[:len(text)-len(lines[n])], lines[n]
}

func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}
