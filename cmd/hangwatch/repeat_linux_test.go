package main

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

func TestRepeatGroupsFailures(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON --repeat 8 --jobs 3 --json r bash -c '
		case $HANGWATCH_RUN in 2|6) exec subject nap;; 3) exec subject listen;; 4|8) exit 9;; esac'`)
	runs := j.report("r").Runs
	require.Len(t, runs, 8)
	groups, reported := map[string][]int{}, []int{}
	for _, run := range runs {
		if groups[run.Fingerprint] = append(groups[run.Fingerprint], run.Run); run.Report != nil {
			reported = append(reported, run.Run)
		}
	}
	assert.Equal(t, []int{1, 5, 7}, groups[""])
	assert.ElementsMatch(t, [][]int{{1, 5, 7}, {2, 6}, {3}, {4, 8}}, slices.Collect(maps.Values(groups)))
	assert.Equal(t, []int{2, 3, 4}, reported)
	assert.Equal(t, 8, strings.Count(j.read("stderr"), "[hangwatch] run "))
	assert.Contains(t, j.read("stderr"), "5 of 8 runs failed")
	assert.Empty(t, j.living())
}

func TestRepeatedSuccess(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --repeat 3 sh -c 'echo $HANGWATCH_RUN'`)
	assert.Equal(t, "1\n2\n3\n", j.read("stdout"))
	assert.Contains(t, j.read("stderr"), "all 3 runs passed")
}

func TestParallelRunsDoNotMixTheirOutput(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --repeat 2 --jobs 2 bash -c 'n=$HANGWATCH_RUN; printf "<$n"; touch $n; await $((3 - n)); printf "$n>"'`)
	assert.Contains(t, []string{"<11><22>", "<22><11>"}, j.read("stdout"))
}

func TestCancelledSeriesReportsTheRunsSoFar(t *testing.T) {
	t.Parallel()
	j := start(t, `exec hangwatch --repeat 1000 --json r bash -c 'test $HANGWATCH_RUN -lt 3 || exec subject nap'`)
	r := j.await("stdout", ready).signal(unix.SIGTERM).ends(143).report("r")
	assert.Equal(t, report.OutcomeInterrupted, r.Outcome)
	assert.Regexp(t, "run 3 was cancelled.* 0 failed", j.read("stderr"))
	require.Len(t, r.Runs, 3)
	assert.Contains(t, functions(r.Runs[2].Report), "nap")
	assert.Empty(t, j.living())
}

func TestSeriesOutlivesItsReader(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --repeat 4 --jobs 2 --json r seq 100000 2>&1 | head -1; exit ${PIPESTATUS[0]}`)
	assert.Len(t, j.report("r").Runs, 4)
}

func TestRepeatOfACommandThatCannotRun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"missing", "./missing"} {
		assert.Equal(t, 1, strings.Count(finish(t, 127, "hangwatch --repeat 50 "+name).read("stderr"), "cannot run"))
	}
}

func TestRepeatNeedsNoRoomInTMPDIR(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, unshare(t, "--mount")+`bash -c 'mkdir full; mount -t tmpfs -o size=4k none full; head -c 8k /dev/zero >full/file
		TMPDIR=$PWD/full hangwatch '"$SOON"' --repeat 2 --jobs 2 sh -c "head -c 5000000 /dev/zero; echo; exec subject nap"'`)
	assert.Equal(t, 2*5000000, strings.Count(j.read("stdout"), "\x00"))
	assert.Contains(t, j.read("stderr"), "2 of 2 runs failed")
	assert.Contains(t, j.read("stderr"), "nap")
}

func TestLongOutputOfParallelRunsDoesNotMix(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --repeat 2 --jobs 2 sh -c 'yes $HANGWATCH_RUN | head -c 9000000' | uniq -c | sort | xargs`)
	assert.Equal(t, "4500000 1 4500000 2\n", j.read("stdout"))
}
