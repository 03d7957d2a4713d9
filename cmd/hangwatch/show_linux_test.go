package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestShowDrawsTheSameText(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch $SOON --json r subject nap 2>first; hangwatch $SOON --embed subject nap 2>log
		hangwatch show r >second && hangwatch show - <log >embedded`)
	assert.Equal(t, j.read("first"), j.read("second"))
	assert.Contains(t, j.read("embedded"), "nap")
	assert.True(t, strings.HasPrefix(j.read("log"), j.read("embedded")))
}

func TestShowFindsABlockInALogOfJSONLines(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch $SOON --embed subject nap 2>&1 | sed 's/["\\]//g; s/.*/{"Action":"output","Output":"&\\n"}/' | hangwatch show -`)
	assert.Contains(t, j.read("stdout"), "nap")
}

func TestShowFindsABlockInALogThatStartsWithABrace(t *testing.T) {
	cases(t, map[string]string{
		"Python's dict": `echo "{'loss': 0.3}"`,
		"settings":      `printf '{\n  "epochs": 3\n}\n'`,
		"a long line":   `printf '{"text": "%05000d"}\n' 0`,
	}, func(t *testing.T, start string) {
		j := finish(t, 0, "{ "+start+"; hangwatch --embed sh -c 'exit 7'; } 2>&1 | hangwatch show - --json r")
		assert.Equal(t, 7, j.report("r").ExitCode)
	})
}

func TestShowReadsAReportWhoseSchemaComesLate(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `printf '{"host": "%05000d",\n"exit_code": 7, "schema": 1}' 0 | hangwatch show - --json r`)
	assert.Equal(t, 7, j.report("r").ExitCode)
}

func TestKmsgSaysThatALogIsEmpty(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, "true | hangwatch kmsg - >empty && echo 'eth0: link up' | hangwatch kmsg - >clean")
	assert.Contains(t, j.read("empty"), "the log is empty")
	assert.NotContains(t, j.read("clean"), "the log is empty")
}

func TestShowRefusesWhatIsNoReport(t *testing.T) {
	cases(t, map[string][2]string{
		"missing":   {"true", "no such file"},
		"empty":     {"touch bad", "empty"},
		"cut off":   {"hangwatch --json r true; head -c 60 r >bad", "cut off"},
		"newer":     {`echo '{"schema": 7}' >bad`, "schema 7"},
		"prose":     {"echo Dear reader >bad", "no JSON report"},
		"packed":    {"echo Dear reader | gzip >bad", "unpack it"},
		"directory": {"mkdir bad", "directory"},
		"cut block": {"hangwatch --embed false 2>&1 | head -n -1 >bad", "line"},
	}, func(t *testing.T, c [2]string) {
		j := finish(t, 125, c[0]+"; hangwatch show bad")
		assert.Regexp(t, "^hangwatch: .*bad.*"+c[1], j.headline())
		assert.Empty(t, j.read("stdout"))
	})
}

func blamedRanks(r *report.Report) (ranks []int) {
	for _, p := range r.Processes {
		if p.Rank != nil && slices.ContainsFunc(p.Threads, func(t report.Thread) bool { return t.Blamed }) {
			ranks = append(ranks, *p.Rank)
		}
	}
	return slices.Compact(ranks)
}

func TestShowMergesRanks(t *testing.T) {
	t.Parallel()
	ranks := finish(t, 0, `for rank in 0 1 2 3; do
			way=listen; test $rank = 2 && way=nap
			PMI_RANK=$rank hangwatch $SOON --embed --json $rank.json subject $way 2>&1 | sed "s/^/12:00:01 [$rank] /; s/$/\r/" >$rank.log &
		done; wait`, "PMI_SIZE=4")
	show := func(t *testing.T, script string) (*report.Report, string) {
		j := finish(t, 0, "cp "+ranks.dir+"/?.* .; "+script+" --json merged")
		return j.report("merged"), j.read("stdout")
	}
	const interleave = `paste -d '\n' ?.log | hangwatch show -`

	for name, script := range map[string]string{"files": "hangwatch show ?.json", "one log": interleave} {
		t.Run(name, func(t *testing.T) {
			r, text := show(t, script)
			assert.Len(t, r.Processes, 4)
			assert.Equal(t, []int{2}, blamedRanks(r))
			assert.Contains(t, text, "rank 2")
		})
	}
	t.Run("a damaged block", func(t *testing.T) {
		r, text := show(t, `sed -i '/hangwatch@1 [^ ]* 3 2 /d' 3.log; `+interleave)
		assert.Len(t, r.Processes, 3)
		assert.Contains(t, gapSources(r), "embedded_report")
		assert.Contains(t, text, "rank 3")
	})
	t.Run("a missing rank", func(t *testing.T) {
		r, _ := show(t, "hangwatch show 0.json 1.json 3.json")
		assert.Contains(t, r.Verdict.Summary, "rank 2")
	})
}

// BenchmarkShowRanks merges as many files as its name says, and reports the command's peak memory.
func BenchmarkShowRanks(b *testing.B) {
	hangwatch := testprog.Hangwatch(b)
	one := filepath.Join(b.TempDir(), "one")
	_ = exec.Command(hangwatch, "--test-timeout", "200ms", "--json", one, testprog.Shared(b, "testdata/subject.c"), "contend").Run()
	text, err := os.ReadFile(one)
	require.NoError(b, err)
	for _, size := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			dir, args, r := b.TempDir(), []string{"show"}, parse(b, string(text))
			for rank := range size {
				r.Rank, r.WorldSize, r.Host = &rank, size, fmt.Sprint("node", rank/8)
				var file strings.Builder
				require.NoError(b, r.WriteJSON(&file))
				require.NoError(b, os.WriteFile(filepath.Join(dir, strconv.Itoa(rank)), []byte(file.String()), 0o666))
				args = append(args, strconv.Itoa(rank))
			}
			for b.Loop() {
				cmd := exec.Command(hangwatch, args...)
				cmd.Dir = dir
				require.NoError(b, cmd.Run())
				b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1024, "peak-MiB")
				b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "cpu-s")
			}
		})
	}
}
