package report

import (
	"context"
	"encoding/json"
	"html"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

// inChromium loads the report's page, runs the body of a function in it, and returns its result as JSON.
func inChromium(t *testing.T, r *Report, body string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	page := filepath.Join(dir, "report.html")
	probe := `<script>
		const all = (selector) => Array.from(document.querySelectorAll(selector));
		const search = (text) => {
			const input = document.querySelector("input[type=search]");
			input.value = text;
			input.dispatchEvent(new Event("input"));
			return document.querySelector("output").textContent;
		};
		document.body.textContent = "RESULT" + JSON.stringify((() => {` + body + `})()) + "RESULT";
	</script>`
	require.NoError(t, os.WriteFile(page, []byte(written(t, r.WriteHTML)+probe), 0o666))

	flags = append(flags, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir="+filepath.Join(dir, "profile"), "--dump-dom", "file://"+page)
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), testprog.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, testprog.Tool(t, "chromium"), flags...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), "HOME="+dir), 5*time.Second
	var complaints strings.Builder
	cmd.Stderr = &complaints
	dom, err := cmd.Output()
	require.NoError(t, err, complaints.String())
	parts := strings.Split(string(dom), "RESULT")
	require.Len(t, parts, 3)
	result := html.UnescapeString(parts[1])
	require.True(t, json.Valid([]byte(result)), "the probe failed: %s", complaints.String())
	return result
}

func TestHTMLSearchInChromium(t *testing.T) {
	t.Parallel()
	assert.JSONEq(t, `{
		"start": "3 stacks, 3 threads", "titles": ["producer (tid 4101)", "consumer (tid 4102)", "queue_test (pid 4100)"],
		"words": "1 of 3 stacks, 1 thread", "visible": 1, "found": ["pthread_mutex_lock", "Pool::release(Buffer*)"],
		"none": "0 of 3 stacks, 0 threads", "cleared": "3 stacks, 3 threads", "marks": 0, "background": "rgb(255, 255, 255)"
	}`, inChromium(t, storedReport(t), `return {
		start: document.querySelector("output").textContent, titles: all(".stack summary b").map((b) => b.textContent),
		words: search("MUTEX  pool.cpp"), visible: all(".stack").filter((s) => s.offsetHeight > 0).length,
		found: all(".found code").map((code) => code.textContent),
		none: search("nowhere"), cleared: search(""), marks: all(".found").length,
		background: getComputedStyle(document.body).backgroundColor,
	}`))
}

func TestHTMLKeepsHostileTextAsTextInChromium(t *testing.T) {
	t.Parallel()
	assert.JSONEq(t, `{"pwned": false, "scripts": 2, "images": 0, "shown": true, "background": "rgb(18, 21, 26)"}`,
		inChromium(t, filledReport(hostileMarkup), `return {
			pwned: document.title === "pwned", scripts: all("script").length, images: all("img").length,
			shown: document.querySelector(".stack .about").textContent.includes("<img src=x>&amp;"),
			background: getComputedStyle(document.body).backgroundColor,
		}`, "--blink-settings=preferredColorScheme=0"))
}

func TestHTMLOfACrowdInChromium(t *testing.T) {
	t.Parallel()
	assert.JSONEq(t, `["500 stacks, 10000 threads", "1 of 500 stacks, 20 threads", "1 of 500 stacks, 20 threads", 100]`,
		inChromium(t, crowdReport(10_000, 500), `return [search(""), search("stage_77_"), search("109999"), all(".track").length]`))
}

func TestHTMLShowsAllTheEvidence(t *testing.T) {
	page, _, _ := strings.Cut(written(t, repeatedReport(t).WriteHTML), "The report as plain text")
	for _, text := range []string{
		"2 of 4 runs: 2, 3", "same order everywhere", "/src/ring.cpp:21", "Ring&lt;int&gt;::push(int)", "pthread_mutex_lock", "ring is full",
		"flushing 3 items", "flat_load_dword", "no-retry page fault", "gfx942", "poll_flag", "ring-4100", "AMD_LOG_LEVEL=3", "SYS_ADMIN",
	} {
		assert.Contains(t, page, text)
	}
	assert.NotRegexp(t, `%!|src=|href="[^#]|url\(`, page)
}

func TestHTMLChainMarksOnlyACycle(t *testing.T) {
	for name, c := range map[string]struct {
		waits  []string
		cyclic int
	}{
		"line": {[]string{"ab", "bc"}, 0}, "fan": {[]string{"ac", "bc", "dc"}, 0}, "self": {[]string{"aa"}, 1},
		"pair": {[]string{"ab", "ba"}, 2}, "lasso": {[]string{"ab", "bc", "cd", "db"}, 3},
	} {
		r := &Report{Verdict: &Verdict{}}
		for _, wait := range c.waits {
			r.Verdict.Chain = append(r.Verdict.Chain, Link{Waiter: wait[:1], Holder: wait[1:], Object: "lock"})
		}
		page := written(t, r.WriteHTML)
		assert.Equal(t, len(c.waits), strings.Count(page, `class="edge`), name)
		assert.Equal(t, c.cyclic, strings.Count(page, `class="edge cycle"`), name)
	}
}

func TestHTMLTimelineFoldsLikeHistories(t *testing.T) {
	r := &Report{Processes: []Process{{Threads: []Thread{{TID: 4, Blamed: true}}}}, Timeline: []Poll{
		{At: 1, Threads: []PolledThreads{{TIDs: []int{1, 2, 4}, State: "S"}, {TIDs: []int{3}, State: "R"}}},
		{At: 2, Threads: []PolledThreads{{TIDs: []int{1, 2, 3, 4}, State: "S"}}},
	}}
	var rows [][]int
	for _, row := range timelineRows(r) {
		rows = append(rows, row.tids)
	}
	assert.Equal(t, [][]int{{4}, {1, 2}, {3}}, rows)
	assert.Equal(t, 4, strings.Count(written(t, r.WriteHTML), `style="left:`))
}

func BenchmarkWriteHTML(b *testing.B) {
	r := crowdReport(10_000, 500)
	for b.Loop() {
		require.NoError(b, r.WriteHTML(io.Discard))
	}
}
