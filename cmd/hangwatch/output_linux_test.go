package main

import (
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// routes end a command line, and give hangwatch a file or a pipe for its stdout.
var routes = map[string]string{"file": "", "pipe": " | cat"}

func TestOutputIsByteExact(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `set -o pipefail; head -c 3000001 /dev/urandom >in
		hangwatch sh -c 'cat in; cat in >&2' 2>err | cmp - in && cmp err in`)
	assert.Empty(t, j.read("stderr"))
}

func TestBothStreamsKeepTheirOrder(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `seq 600 >want; hangwatch sh -c 'for i in $(seq 1 2 600); do echo $i; echo $((i + 1)) >&2; done' 2>&1 | cat`)
	assert.Equal(t, j.read("want"), j.read("stdout"))
}

func TestHalfALineArrivesAtOnce(t *testing.T) {
	t.Parallel()
	j := start(t, `hangwatch bash -c 'printf half; await seen; echo " a line"' | cat`)
	j.await("stdout", "half").write("seen", "").ends(0)
	assert.Equal(t, "half a line\n", j.read("stdout"))
}

func TestReportStartsOnAFreshLine(t *testing.T) {
	cases(t, routes, func(t *testing.T, route string) {
		j := finish(t, 0, `hangwatch $SOON bash -c 'printf loading >&2; exec subject nap' 2>&1 > >(cat >/dev/null)`+route+"; true")
		assert.Regexp(t, "^loading\nhangwatch: ", j.read("stdout"))
	})
}

func TestClosedReaderRaisesSIGPIPE(t *testing.T) {
	t.Parallel()
	j := finish(t, 141, `hangwatch --json r yes | head -1; exit ${PIPESTATUS[0]}`)
	assert.Equal(t, "SIGPIPE", j.report("r").Signal)
	assert.Empty(t, j.read("stderr"))
}

func TestClosedReaderOfTheReportCostsNoFile(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON --json r --junit - subject nap 2>&1 | head -1; exit ${PIPESTATUS[0]}`)
	assert.Contains(t, functions(j.report("r")), "nap")
}

// deaf opens descriptor 8 on a pipe that is full, and that nobody reads.
const deaf = `mkfifo pipe; exec 8<>pipe; dd if=/dev/zero of=pipe bs=4096 oflag=nonblock 2>/dev/null; `

func TestRunEndsThoughNobodyReads(t *testing.T) {
	t.Parallel()
	var jobs []*job // each waits for its reader for a long time, so all wait at once
	for _, args := range []string{
		"--timeout 0.3 yes", "--idle 0.3 yes", "--timeout 0.3 --embed sleep 99", "--timeout 0.3 --html - sleep 99",
		"--timeout 0.3 --repeat 2 --jobs 2 subject nap",
	} {
		jobs = append(jobs, start(t, deaf+"exec hangwatch --json r "+args+" >&8 2>&8"))
	}
	for _, j := range jobs {
		assert.Equal(t, 124, j.ends(124).report("r").ExitCode, j.cmd.Args)
		assert.Empty(t, j.living())
	}
}

func TestLostOutputIsNamed(t *testing.T) {
	t.Parallel()
	j := start(t, deaf+`exec hangwatch sh -c 'echo words; echo $$ >pid' >&8`).await("pid", "\n")
	pid, err := strconv.Atoi(strings.TrimSpace(j.read("pid")))
	require.NoError(t, err)
	j.awaitState(pid, 'Z')
	j.signal(unix.SIGTERM).ends(0)
	assert.Contains(t, j.read("stderr"), "nobody read")
}

func TestSlowReaderOfAFloodGetsTheReport(t *testing.T) {
	t.Parallel()
	from, to, err := os.Pipe()
	require.NoError(t, err)
	defer from.Close()
	j := newJob(t, "exec hangwatch --timeout 0.5 yes")
	j.cmd.Stdout, j.cmd.Stderr = to, to
	j.start()
	require.NoError(t, to.Close())
	var log strings.Builder
	for pace := time.Tick(50 * time.Millisecond); !strings.Contains(log.String(), "\nhangwatch: "); <-pace {
		_, err := io.CopyN(&log, from, 4096)
		require.NoError(t, err, "the output ended with no report")
	}
	_, _ = io.Copy(io.Discard, from)
	j.ends(124)
}

func TestOutputSurvivesANonBlockingPipe(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `set -o pipefail; hangwatch bash -c 'head -c 65536 /dev/zero >&9; subject unblock <&9
		echo more; touch written' 9>&1 | (await written; wc -c)`)
	assert.Equal(t, "65541\n", j.read("stdout"))
	assert.Empty(t, j.read("stderr"))
}

func TestDaemonLivesOnAndIsHeard(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch bash -c '(await go; /bin/echo late; echo later >&2) &'`)
	j.write("go", "").await("stdout", "late\n").await("stderr", "later\n")
	assert.Equal(t, "later\n", j.read("stderr"))
}

func TestCopierServesADaemonAndHoldsNoLock(t *testing.T) {
	t.Parallel()
	j := start(t, `(flock 9; hangwatch --on-hang true bash -c '(await go; echo late) 9>&- &' > >(exec cat 9>&-) 2>&1) 9>lock
		flock lock echo free`)
	j.await("stdout", "free\n").write("go", "").await("stdout", "late\n")
}

func TestEndsAreSeenWhileTheCommandRuns(t *testing.T) {
	cases(t, map[string]string{
		"a reader that has gone": `echo a >f; hangwatch tail -f f | head -1`,
		"a closed stdout":        `hangwatch bash -c 'exec >&-; await seen' | { cat; touch seen; }`,
		"a rank's closed stdout": `PMI_RANK=1 hangwatch bash -c 'exec >&-; await seen' | { cat; touch seen; }`,
		"a closed stdin":         `{ yes; touch seen; } | hangwatch bash -c 'exec <&-; await seen'`,
		"a lock given up":        `exec 9>lock; flock 9; hangwatch bash -c 'exec 9>&-; await seen' & exec 9>&-; flock lock touch seen; wait`,
	}, func(t *testing.T, script string) { finish(t, 0, script) })
}

func TestReportOutlastsTheCommandsOwnOutputs(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --timeout 0.5 --json - sh -c 'exec >&- 2>&- sleep 99' 2> >(cat >log) | cat >r; wait`)
	assert.Equal(t, 124, j.report("r").ExitCode)
	j.await("log", "hangwatch: ")
}

func TestReaderThatPausesLosesNothing(t *testing.T) {
	const pause = " | { sleep 3; cat; }"
	t.Parallel()
	report := start(t, `hangwatch --timeout 0.2 sh -c 'seq 100000 & exec sleep 99' 2>&1`+pause)
	held, exited := start(t, "hangwatch --idle 1 seq 300000"+pause), start(t, "hangwatch --idle 0.5 seq 20000"+pause)
	assert.Equal(t, 1, strings.Count(report.ends(0).read("stdout"), "\nhangwatch: "))
	assert.Equal(t, 300000, strings.Count(held.ends(0).read("stdout"), "\n"), "waiting for a reader is no silence")
	assert.Equal(t, 20000, strings.Count(exited.ends(0).read("stdout"), "\n"))
}

func TestHeartbeatSplitsNoLine(t *testing.T) {
	cases(t, routes, func(t *testing.T, route string) {
		j := start(t, `hangwatch --heartbeat 20ms bash -c 'printf half; sleep 0.3; echo " a line"; await go' 2>&1`+route)
		j.await("stdout", "a line\n[hangwatch] no output").write("go", "").ends(0)
		assert.Contains(t, j.read("stdout"), "half a line\n")
	})
}

func TestReportComesAgainAfterALaunchersLastWords(t *testing.T) {
	cases(t, routes, func(t *testing.T, route string) {
		j := finish(t, 0, `hangwatch $SOON --kill-after 1m bash -c 'trap "seq 50; exit" TERM; subject nap & wait' 2>&1`+route+"; true")
		report, after, found := strings.Cut(j.read("stdout"), "\n49\n50\n")
		require.True(t, found)
		first := regexp.MustCompile(`(?m)^hangwatch: .*\n.*\n`).FindString(report)
		require.NotEmpty(t, first)
		assert.Contains(t, after, first)
	})
}

func TestQuietDaemonHoldsNoPipeOpen(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch bash -c 'subject nap >daemon 2>&1 &' 2>&1 | cat`).await("daemon", ready)
	assert.Len(t, j.living(), 1)
}
