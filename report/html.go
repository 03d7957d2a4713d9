package report

import (
	_ "embed" // for the page's style and script
	"io"
	"strconv"
	"strings"
)

var (
	//go:embed html.css
	htmlStyle string
	//go:embed html.js
	htmlScript string
)

// An htmlPage draws a report. All but the search works without its script.
type htmlPage struct{ markup }

// WriteHTML writes the report as one page that loads nothing else.
func (r *Report) WriteHTML(w io.Writer) error {
	p := htmlPage{newMarkup(w)}
	p.printf(`<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>%s</title>
<style>
`, r.Headline())
	_, _ = p.out.WriteString(htmlStyle)
	p.printf("</style>\n</head>\n<body>\n")

	p.report(r)
	p.runs(r.Runs)
	p.printf("<details><summary>The report as plain text</summary><pre>%s</pre></details>\n", r.Text())

	p.printf("<script>\n")
	_, _ = p.out.WriteString(htmlScript)
	p.printf("</script>\n</body>\n</html>\n")
	return p.flush()
}

func (p htmlPage) report(r *Report) {
	p.verdict(r)
	p.ranks(r.Ranks)
	if r.Verdict != nil {
		p.chain(r.Verdict.Chain)
	}
	p.faults(r.Faults)
	p.timeline(r)
	p.stacks(r)
	p.output(r)
	p.kernelLog(r.KernelLog)
	p.gpu(r.GPU)
	p.hook(r.OnHang)
	p.rerun(r.Rerun)
	p.checks(r.Checks)
	p.gaps(r.Gaps)
}

func (p htmlPage) verdict(r *Report) {
	class := "fine"
	if r.Failed() {
		class = "failed"
	}
	headline := strings.TrimPrefix(r.Headline(), "hangwatch: ")
	p.printf(`<header class="%s"><p class="brand">hangwatch</p><h1>%s</h1>`+"\n", class, headline)
	if v := r.Verdict; v != nil {
		if !strings.Contains(headline, v.Summary) {
			p.printf(`<p class="lead">%s</p>`+"\n", v.Summary)
		}
		if at, ok := r.Location(); ok {
			p.printf(`<div class="location"><b>%s</b> <span>%s</span>`, at.ShortName(), htmlPlace(at, at.File))
			if at.Source != "" {
				p.printf("<pre>%s</pre>", strings.TrimSpace(at.Source))
			}
			p.printf("</div>\n")
		}
		p.list(v.Notes)
		if v.Advice != "" {
			p.printf("<p><b>Next:</b> %s</p>\n", v.Advice)
		}
	}
	p.printf("</header>\n")
	p.facts(r)
}

func (p htmlPage) facts(r *Report) {
	fact := func(name, value string) {
		if value != "" {
			p.printf("<div><dt>%s</dt><dd>%s</dd></div>", name, value)
		}
	}
	p.printf(`<dl class="facts">`)
	fact("Command", strings.Join(r.Command, " "))
	fact("Test", r.Test)
	fact("Outcome", strings.TrimSpace(string(r.Outcome)+" "+r.Signal))
	fact("Status", strconv.Itoa(r.ExitCode))
	if r.Verdict != nil {
		fact("Blame", string(r.Verdict.Blame))
	}
	fact("Elapsed", r.Elapsed.String())
	if r.Limit != nil {
		fact("Limit", r.Limit.Flag+" "+r.Limit.Seconds.String())
	}
	fact("Host", r.Host)
	if r.Rank != nil {
		fact("Rank", strconv.Itoa(*r.Rank))
	}
	if !r.Started.IsZero() {
		fact("Started", r.Started.UTC().Format("2006-01-02 15:04:05 UTC"))
	}
	fact("Still alive", htmlNumbers(r.Survivors))
	p.printf("</dl>\n")
}

func (p htmlPage) runs(runs []Run) {
	if len(runs) == 0 {
		return
	}
	p.printf(`<h2>Runs</h2><div class="runs">`)
	for _, run := range runs {
		title := string(run.Outcome) + ", status " + strconv.Itoa(run.ExitCode) + ", after " + run.Elapsed.String()
		if run.failed() {
			p.printf(`<a class="failed" href="#failure-%s" title="%s">%d ✗</a>`, run.Fingerprint, title, run.Run)
		} else {
			p.printf(`<span title="%s">%d</span>`, title, run.Run)
		}
	}
	p.printf("</div>\n")

	alike := map[string][]int{}
	for _, run := range runs {
		alike[run.Fingerprint] = append(alike[run.Fingerprint], run.Run)
	}
	for _, run := range runs {
		if like := alike[run.Fingerprint]; run.Report != nil {
			p.printf(`<article id="failure-%s"><h2>%d of %d runs: %s</h2>`, run.Fingerprint, len(like), len(runs), htmlNumbers(like))
			p.report(run.Report)
			p.printf("</article>\n")
		}
	}
}

func (p htmlPage) list(items []string) {
	if len(items) == 0 {
		return
	}
	p.printf("<ul>")
	for _, item := range items {
		p.printf("<li>%s</li>", item)
	}
	p.printf("</ul>\n")
}

// table writes n rows of text under the given heads.
func (p htmlPage) table(heads []string, n int, row func(i int) []string) {
	p.printf(`<div class="scroll"><table><tr>`)
	for _, head := range heads {
		p.printf("<th>%s</th>", head)
	}
	for i := range n {
		p.printf("</tr>\n<tr>")
		for _, cell := range row(i) {
			p.printf("<td>%s</td>", cell)
		}
	}
	p.printf("</tr></table></div>\n")
}

// htmlNumbers lists numbers in full, so that a search finds each.
func htmlNumbers(numbers []int) string {
	var list []byte
	for i, n := range numbers {
		if i > 0 {
			list = append(list, ", "...)
		}
		list = strconv.AppendInt(list, int64(n), 10)
	}
	return string(list)
}
