package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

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
	j := start(t, `hangwatch bash -c 'printf half; await seen; echo " a line"'`)
	j.await("stdout", "half").write("seen", "").ends(0)
	assert.Equal(t, "half a line\n", j.read("stdout"))
}

func TestReportStartsOnAFreshLine(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON bash -c 'printf loading >&2; exec subject nap'`)
	assert.Regexp(t, "^loading\nhangwatch: ", j.read("stderr"))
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
	type want struct {
		args   string
		status int
	}
	cases(t, map[string]want{
		"flood":            {"--timeout 0.3 yes", 124},
		"idle":             {"--idle 0.3 yes", 124},
		"report":           {"--timeout 0.3 --embed sleep 99", 124},
		"report on stdout": {"--timeout 0.3 --html - sleep 99", 124},
		"repeat":           {"--timeout 0.3 --repeat 2 --jobs 2 subject nap", 124},
	}, func(t *testing.T, c want) {
		j := finish(t, c.status, deaf+"exec hangwatch --json r "+c.args+" >&8 2>&8")
		assert.Equal(t, c.status, j.report("r").ExitCode)
		assert.Empty(t, j.living())
	})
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
	j := finish(t, 0, `set -o pipefail; hangwatch bash -c 'head -c 65536 /dev/zero >&9; subject unblock <&9; echo more; touch written' 9>&1 | (await written; wc -c)`)
	assert.Equal(t, "65541\n", j.read("stdout"))
	assert.Empty(t, j.read("stderr"))
}

func TestDaemonLivesOnAndIsHeard(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch bash -c '(await go; /bin/echo late; echo later >&2) &'`)
	j.write("go", "").await("stdout", "late\n").await("stderr", "later\n")
	assert.Equal(t, "later\n", j.read("stderr"))
}

func TestQuietDaemonHoldsNoPipeOpen(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch bash -c 'subject nap >daemon 2>&1 &' 2>&1 | cat`).await("daemon", ready)
	assert.Len(t, j.living(), 1)
}
