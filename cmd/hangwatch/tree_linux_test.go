package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestChosenSignalComesAfterTheCapture(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch $SOON --signal int --kill-after 1h subject listen 2>&1")
	assert.Regexp(t, `(?s)\nhangwatch: .*\nheard INT\n$`, j.read("stdout"))
}

func TestKillFollowsASignalThatIsNotObeyed(t *testing.T) {
	cases(t, map[string]string{"at once": "0", "later": "0.2"}, func(t *testing.T, delay string) {
		j := finish(t, 124, "hangwatch $SOON --signal USR1 --kill-after "+delay+" --json r subject listen")
		assert.Empty(t, j.living())
		assert.Empty(t, j.report("r").Survivors)
	})
}

func TestStoppedCommandGetsToCleanUp(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON --kill-after 1h bash -c 'trap "echo tidy; exit" TERM; ready; while :; do kill -STOP $$; done'`)
	assert.Contains(t, j.read("stdout"), "tidy")
}

func TestEscapedDescendantIsCapturedAndEnded(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch $SOON --kill-after 0.1 --json r subject escape")
	assert.Len(t, j.report("r").Processes, 2)
	assert.Empty(t, j.living())
}

func TestOrphansAreReaped(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch bash -c '(await go & echo $! >orphan); touch go; while test -e /proc/$(<orphan); do sleep 0.01; done'`)
	assert.Empty(t, j.read("stderr"))
}

func TestEarlierChildrenAreLeftAlone(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `exec > >(cat >log; echo whole >>log); exec hangwatch $SOON --json r subject nap`)
	assert.Len(t, j.await("log", "whole").report("r").Processes, 1)
}

func TestNestedHangwatch(t *testing.T) {
	t.Parallel()
	t.Run("the outer limit passes", func(t *testing.T) {
		j := finish(t, 124, "hangwatch $SOON --kill-after 1m --json outer hangwatch --json inner subject nap")
		assert.Contains(t, functions(j.report("outer")), "nap")
		assert.Equal(t, 143, j.report("inner").ExitCode)
		assert.Empty(t, j.living())
	})
	t.Run("the inner limit passes", func(t *testing.T) {
		j := finish(t, 124, "hangwatch --json outer hangwatch $SOON --json inner subject nap")
		assert.Contains(t, functions(j.report("inner")), "nap")
		assert.Equal(t, report.OutcomeExited, j.report("outer").Outcome)
	})
}

func TestThreadsAndProcessesThatComeAndGo(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch $SOON --poll 2ms --json r subject churn")
	assert.Contains(t, functions(j.report("r")), "main")
	assert.Empty(t, j.living())
}

func TestFewDescriptors(t *testing.T) {
	cases(t, map[string][2]string{"one process": {"24", "nap"}, "200 processes": {"64", "brood"}}, func(t *testing.T, c [2]string) {
		j := finish(t, 124, "ulimit -n "+c[0]+"; hangwatch $SOON --json r subject "+c[1])
		r := j.report("r")
		assert.Contains(t, functions(r), "nap")
		for _, p := range r.Processes {
			require.Len(t, p.Threads, 1)
			require.NotEmpty(t, p.Threads[0].Frames, "process %d: %s", p.PID, p.Threads[0].StackError)
		}
		assert.Empty(t, j.living())
	})
}

func TestTooFewDescriptorsLeaveNoSurvivor(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `for n in $(seq 8 20); do
		(ulimit -n $n; exec hangwatch --timeout 50ms --kill-after 0 --json r$n sh -c 'sleep 99 & wait'); echo $? >status$n; done`)
	for n := 8; n <= 20; n++ {
		if status := j.read(fmt.Sprint("status", n)); status != "125\n" && status != "126\n" {
			assert.Equal(t, fmt.Sprintln(j.report(fmt.Sprint("r", n)).ExitCode), status, "with %d descriptors", n)
		}
	}
	assert.Empty(t, j.living())
}

func TestAttachLeavesTheTreeRunning(t *testing.T) {
	t.Parallel()
	// Under Yama only an ancestor may attach.
	j := finish(t, 0, `subject listen >log & until test -s log; do sleep 0.01; done; exec hangwatch attach $! --sample 0 --json r`)
	r := j.report("r")
	assert.Equal(t, report.OutcomeSnapshot, r.Outcome)
	assert.Contains(t, functions(r), "main")
	assert.Regexp(t, "^hangwatch: ", j.read("stdout"))
	require.NoError(t, unix.Kill(j.pidOf("subject"), unix.SIGUSR1))
	j.await("log", "heard USR1")
}

func TestAsAContainersInit(t *testing.T) {
	t.Parallel()
	j := start(t, "exec "+unshare(t, "--pid --fork --mount-proc")+"hangwatch --json r subject nap").await("stdout", ready)
	require.NoError(t, unix.Kill(j.pidOf("hangwatch"), unix.SIGINT))
	assert.Contains(t, functions(j.ends(130).report("r")), "nap")
}

func TestSourceIsQuotedFromTheCommandsOwnMounts(t *testing.T) {
	t.Parallel()
	python := testprog.Tool(t, "/usr/bin/python3")
	j := start(t, `mkdir app; echo 'outside()' >app/job.py
		echo 'import time; print("ready", flush=True); time.sleep(1000)' >inner.py
		exec hangwatch `+unshare(t, "--mount")+`sh -c 'mount --bind inner.py app/job.py && exec `+python+` "$PWD/app/job.py"'`)
	j.await("stdout", "ready").signal(unix.SIGTERM).ends(143)
	assert.Contains(t, j.read("stderr"), "| import time; ")
}

func TestLimitHoldsWithoutProc(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, unshare(t, "--mount")+`sh -c "mount -t tmpfs none /proc && hangwatch $SOON --kill-after 0 --json r sh -c 'subject nap; exit'"`)
	assert.Empty(t, j.report("r").Survivors)
	assert.Contains(t, j.read("stderr"), "mount /proc")
	testprog.Until(t, "nothing is left", func() bool { return len(j.living()) == 0 })
}

func TestForeignProcIsNeitherReadNorSignalled(t *testing.T) {
	t.Parallel()
	// In the outer namespace's /proc, the numbers that the inner one hands out are those of the listeners.
	j := finish(t, 0, unshare(t, "--pid --fork --mount-proc")+`bash -c '
		for i in $(seq 30); do subject listen >>outer & done
		unshare --pid --fork sh -c "hangwatch '"$SOON"' --json r subject nap; echo \$? >status; hangwatch attach 1 2>refusal"
		jobs -r | wc -l >left'`)
	assert.Equal(t, "124\n", j.read("status"))
	assert.Empty(t, j.report("r").Processes)
	assert.Contains(t, j.read("stderr"), "another PID namespace")
	assert.Contains(t, j.read("refusal"), "another PID namespace")
	assert.Equal(t, "30\n", j.read("left"))
}

func TestCommandAtItsProcessLimit(t *testing.T) {
	t.Parallel()
	// The limit counts all of a user's threads, so the job needs a user of its own.
	alone := fmt.Sprintf("setpriv --reuid=%d --regid=65534 --clear-groups ", 1<<20+os.Getpid())
	if os.Getuid() != 0 {
		alone = unshare(t, "--pid --fork --mount-proc")
	}
	limited := alone + `bash -c 'ulimit -u 100; exec hangwatch --no-shim --poll 5ms --json r "$@" subject leak' - `
	hung := finish(t, 124, limited+"$SOON")
	assert.Contains(t, functions(hung.report("r")), "loiter")
	assert.Empty(t, hung.living())
	start(t, limited+"--heartbeat 100ms").await("stdout", ready).await("stderr", "[hangwatch] no output").write("release", "").ends(0)
}
