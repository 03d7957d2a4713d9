package main

import (
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestCancelledJobGetsItsStacks(t *testing.T) {
	type way struct {
		signal unix.Signal
		group  bool
	}
	ways := map[string]way{}
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP} {
		ways[unix.SignalName(signal)], ways[unix.SignalName(signal)+" to the group"] = way{signal, false}, way{signal, true}
	}
	cases(t, ways, func(t *testing.T, c way) {
		j := start(t, "exec hangwatch --json r subject nap").await("stdout", ready)
		target := j.pid()
		if c.group {
			target = -target
		}
		require.NoError(t, unix.Kill(target, c.signal))
		r := j.ends(128 + int(c.signal)).report("r")
		assert.Equal(t, report.OutcomeInterrupted, r.Outcome)
		assert.Equal(t, unix.SignalName(c.signal), r.Signal)
		assert.Contains(t, functions(r), "nap")
		assert.Empty(t, j.living())
		assert.Equal(t, c.signal == unix.SIGINT, j.killedBy() > 0, "a shell leaves its loop only if the command dies of SIGINT")
	})
}

func TestSubcommandDiesOfACancel(t *testing.T) {
	t.Parallel()
	j := start(t, "mkfifo log; { echo opened; exec sleep 600; } 3>log & exec hangwatch kmsg log")
	j.await("stdout", "opened").signal(unix.SIGTERM).ends(128 + int(unix.SIGTERM))
}

func TestCommandGetsTheSignalThatCancelled(t *testing.T) {
	t.Parallel()
	j := start(t, "exec hangwatch --kill-after 1m subject listen").await("stdout", ready).signal(unix.SIGHUP).ends(129)
	assert.Equal(t, ready+"\nheard HUP\n", j.read("stdout"))
}

func TestSignalThatReachesTheCommandFirst(t *testing.T) {
	t.Parallel()
	j := start(t, "exec hangwatch --json r subject nap").await("stdout", ready).signal(unix.SIGSTOP)
	subject := j.pidOf("subject")
	j.awaitState(j.pid(), 'T')
	require.NoError(t, unix.Kill(subject, unix.SIGTERM))
	j.awaitState(subject, 'Z')
	r := j.signal(unix.SIGTERM).signal(unix.SIGCONT).ends(143).report("r")
	assert.Equal(t, "SIGTERM", r.Signal)
	assert.Equal(t, "Subject.Ready", r.Test)
}

func TestOtherSignalsArePassedOn(t *testing.T) {
	cases(t, map[string]string{
		"alone": "exec hangwatch", "as a rank": "PMI_RANK=0 PMI_SIZE=2 exec hangwatch", "repeated": "exec hangwatch --repeat 2",
	}, func(t *testing.T, command string) {
		j := start(t, command+" subject listen", "HEAR_CONT=1").await("stdout", ready)
		for _, name := range []string{"USR1", "USR2", "QUIT", "WINCH", "CONT"} {
			j.signal(unix.SignalNum("SIG"+name)).await("stdout", "heard "+name)
		}
		assert.Empty(t, j.read("stderr"))
		j.signal(unix.SIGTERM).ends(143)
	})
}

func TestFatalSignalReachesTheCommand(t *testing.T) {
	cases(t, map[string]unix.Signal{"ABRT": unix.SIGABRT, "ALRM": unix.SIGALRM}, func(t *testing.T, signal unix.Signal) {
		j := start(t, "ulimit -c 0; exec hangwatch --json r subject nap").await("stdout", ready).signal(signal).ends(128 + int(signal))
		assert.Equal(t, unix.SignalName(signal), j.report("r").Signal)
	})
}

func TestIgnoredHangupDoesNotCancel(t *testing.T) {
	t.Parallel()
	j := start(t, "trap '' HUP; exec hangwatch subject listen").await("stdout", ready)
	j.signal(unix.SIGHUP).signal(unix.SIGUSR1).await("stdout", "heard USR1").signal(unix.SIGTERM).ends(143)
	assert.NotContains(t, j.read("stdout"), "HUP")
}

func TestSuspendAndResume(t *testing.T) {
	cases(t, map[string]string{"alone": "", "repeated": "--repeat 2"}, func(t *testing.T, flags string) {
		j := start(t, "exec hangwatch "+flags+" subject nap").await("stdout", ready)
		subject := j.pidOf("subject")
		j.signal(unix.SIGTSTP).awaitState(subject, 'T')
		j.awaitState(j.pid(), 'T')
		j.signal(unix.SIGCONT).awaitState(subject, 'S')
		j.signal(unix.SIGTERM).ends(143)
	})
}

func TestCommandDiesWithHangwatch(t *testing.T) {
	cases(t, map[string]string{"alone": "", "repeated": "--repeat 4 --jobs 2"}, func(t *testing.T, flags string) {
		j := start(t, "exec hangwatch "+flags+" --json r sh -c 'exec subject nap >log'").await("log", ready).signal(unix.SIGKILL).ends(137)
		testprog.Until(t, "nothing is left", func() bool { return len(j.living()) == 0 })
		assert.NoFileExists(t, j.path("r"))
	})
}

func TestKilledRankStillLeavesItsReport(t *testing.T) {
	t.Parallel()
	j := start(t, "exec hangwatch --json r%r subject nap", "PMI_RANK=1", "PMI_SIZE=2").await("stdout", ready)
	require.NoError(t, unix.Kill(-j.pid(), unix.SIGKILL))
	testprog.Until(t, "nothing is left", func() bool { return len(j.living()) == 0 })
	assert.Contains(t, functions(j.report("r1")), "nap")
}

func TestCancelCutsAGraceShort(t *testing.T) {
	const stubborn = ` --kill-after 1h --json r bash -c 'trap "touch ending" TERM; ready; while :; do sleep 0.05; done'`
	t.Parallel()
	t.Run("after a limit", func(t *testing.T) {
		j := start(t, "exec hangwatch $SOON"+stubborn)
		testprog.Until(t, "the grace has begun", func() bool { return j.has("ending") })
		assert.Empty(t, j.signal(unix.SIGTERM).ends(124).living())
	})
	t.Run("after a cancel", func(t *testing.T) {
		assert.Empty(t, start(t, "exec hangwatch"+stubborn).await("stdout", ready).insist(unix.SIGTERM).ends(143).living())
	})
}

func TestCancelsThatComeTogetherAreOne(t *testing.T) {
	received, signals := make(chan os.Signal, 4), make(chan os.Signal, 8)
	for _, s := range []os.Signal{unix.SIGTERM, unix.SIGTERM, unix.SIGHUP, unix.SIGUSR1} {
		received <- s
	}
	close(received)
	synctest.Test(t, func(*testing.T) { dropEchoes(received, signals) })
	assert.Equal(t, []os.Signal{unix.SIGTERM, unix.SIGUSR1}, []os.Signal{<-signals, <-signals})
}

func TestCommandLeadsNoGroup(t *testing.T) {
	t.Parallel()
	finish(t, 3, "exec hangwatch setsid sh -c 'exit 3'") // a leader's setsid forks, and exits 0
	j := finish(t, 124, "hangwatch $SOON --json r setsid subject nap")
	assert.Contains(t, functions(j.report("r")), "nap")
	assert.Empty(t, j.living())
}

func TestIgnoredSignalsAreHandedOn(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `trap '' PIPE TSTP; grep SigIgn /proc/self/status >bare; hangwatch grep SigIgn /proc/self/status >wrapped; true`)
	assert.Contains(t, j.read("bare"), "81000")
	assert.Equal(t, j.read("bare"), j.read("wrapped"))
}

func TestMergeWaitsForARankThatReportsLate(t *testing.T) {
	t.Parallel()
	j := start(t, `export PMI_SIZE=2; echo stale >r0
		PMI_RANK=1 hangwatch $SOON --json r%r subject nap >/dev/null 2>&1 &
		PMI_RANK=0 hangwatch --json r%r subject nap >late 2>&1 &
		late=$!; wait %1; until grep -q RUN late && ! grep -q stale r0; do sleep 0.01; done
		kill -KILL $late; hangwatch show --json merged r?`).ends(0)
	var ranks []int
	for _, p := range j.report("merged").Processes {
		ranks = append(ranks, *p.Rank)
	}
	assert.ElementsMatch(t, []int{0, 1}, ranks)
}
