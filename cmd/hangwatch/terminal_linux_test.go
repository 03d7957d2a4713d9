package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

// A terminal is a job with a controlling terminal. What it shows is in the file "screen".
type terminal struct {
	*job
	keyboard *os.File
}

func onTerminal(t *testing.T, script string, env ...string) terminal {
	t.Helper()
	keyboard, device, err := pty.Open()
	require.NoError(t, err)
	require.NoError(t, pty.Setsize(keyboard, &pty.Winsize{Rows: 31, Cols: 97}))
	j := newJob(t, script, env...)
	screen, err := os.Create(j.path("screen"))
	require.NoError(t, err)
	j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr, j.cmd.SysProcAttr.Setctty = device, device, device, true
	j.start()
	go func() { _, _ = io.Copy(screen, keyboard) }()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("screen:\n%s", j.read("screen"))
		}
		_, _, _ = device.Close(), keyboard.Close(), screen.Close()
	})
	return terminal{j, keyboard}
}

// press types the keys once the screen shows the prompt.
func (t terminal) press(prompt, keys string) terminal {
	t.Helper()
	t.await("screen", prompt)
	_, err := t.keyboard.WriteString(keys)
	require.NoError(t, err)
	return t
}

// With --idle hangwatch must see the output, and puts a pseudo-terminal in between.
var terminalModes = map[string]string{"direct": "exec hangwatch ", "watched": "exec hangwatch --idle 1h "}

func TestCommandCanUseTheTerminal(t *testing.T) {
	cases(t, terminalModes, func(t *testing.T, hangwatch string) {
		term := onTerminal(t, hangwatch+`bash -c 'test -t 0 -a -t 1 -a -t 2 && read -p name? a && read b </dev/tty && echo "got $a $b"'`)
		term.press("name?", "one\ntwo\n").ends(0).await("screen", "got one two\r\n")
		assert.NotContains(t, term.read("screen"), "\r\r")
	})
}

func TestCommandFollowsTheWindowSize(t *testing.T) {
	cases(t, terminalModes, func(t *testing.T, hangwatch string) {
		term := onTerminal(t, hangwatch+`bash -c 'trap "stty size <&1" WINCH; stty size <&1; await done'`)
		term.await("screen", "31 97")
		require.NoError(t, pty.Setsize(term.keyboard, &pty.Winsize{Rows: 12, Cols: 34}))
		term.await("screen", "12 34").write("done", "").ends(0)
	})
}

func TestControlCGivesStacks(t *testing.T) {
	cases(t, map[string][2]string{
		"spinner": {"direct", "whirl"}, "sleeper": {"direct", "nap"}, "watched": {"watched", "nap"},
	}, func(t *testing.T, c [2]string) {
		term := onTerminal(t, terminalModes[c[0]]+"--json r subject "+c[1]).press(ready, "\x03")
		r := term.ends(130).report("r")
		assert.Equal(t, report.OutcomeInterrupted, r.Outcome)
		assert.Contains(t, functions(r), c[1])
		assert.Empty(t, term.living())
	})
}

func TestControlZReturnsToTheShell(t *testing.T) {
	cases(t, map[string]string{"alone": "", "repeated": "--repeat 1"}, func(t *testing.T, flags string) {
		term := onTerminal(t, "set -m; hangwatch "+flags+` sh -c 'echo waiting; read word; exit $word'; echo back in the shell; fg`)
		term.press("waiting", "\x1a").press("back in the shell", "7\n").ends(7)
	})
}

func TestBackgroundJobOfATerminalGetsItsStacks(t *testing.T) {
	t.Parallel()
	term := onTerminal(t, `set -m; hangwatch --json r subject nap </dev/null &>log & await cancel; kill -TERM -$!; wait $!`)
	term.await("log", ready).write("cancel", "").ends(143)
	assert.Contains(t, functions(term.report("r")), "nap")
}

func TestIdleLimitOnATerminal(t *testing.T) {
	t.Parallel()
	r := onTerminal(t, "exec hangwatch --idle 0.2 --json r subject nap").ends(124).report("r")
	assert.Equal(t, report.OutcomeIdle, r.Outcome)
	assert.True(t, r.Progress.Watched)
}

func TestColourIsForTerminalsThatWantIt(t *testing.T) {
	cases(t, map[string]bool{"TERM=xterm": true, "NO_COLOR=1": false, "TERM=dumb": false}, func(t *testing.T, coloured bool) {
		term := onTerminal(t, "exec hangwatch $SOON subject nap", filepath.Base(t.Name()))
		term.ends(124).await("screen", "hangwatch: ")
		assert.Equal(t, coloured, strings.Contains(term.read("screen"), "\x1b["))
	})
}

func TestControlCArrivesOnce(t *testing.T) {
	cases(t, map[string]string{"alone": "", "repeated": "--repeat 1"}, func(t *testing.T, flags string) {
		// The terminal does not reach another session, so the listener there shows that hangwatch has sent its signals.
		term := onTerminal(t, "exec hangwatch --kill-after 1h "+flags+` bash -c 'setsid -f subject listen >other
			ln -s $(which subject) tally; exec ./tally tally'`)
		term.await("other", ready)
		term.press(ready, "\x03").await("screen", "heard INT").await("other", "heard INT")
		require.NoError(t, unix.Kill(term.pidOf("tally"), unix.SIGUSR1))
		term.ends(130).await("screen", "hangwatch: ")
		assert.Equal(t, 1, strings.Count(term.read("screen"), "heard INT"))
	})
}

func TestInterruptForHangwatchAloneIsPassedOn(t *testing.T) {
	t.Parallel()
	term := onTerminal(t, "exec hangwatch --kill-after 1h subject listen")
	term.await("screen", ready).signal(unix.SIGINT).await("screen", "heard INT").ends(130)
}

func TestKeysReachAPager(t *testing.T) {
	cases(t, map[string]string{
		"modes set on stdout":   `stty -icanon <&1; echo prompt; head -c1`,
		"keys read on stderr":   `read -rn1 -p prompt <&2`,
		"keys polled for":       `read -rn1 -t 60 -p prompt <&2`,
		"a line read on stdout": `echo prompt; head -1 <&1`,
	}, func(t *testing.T, pager string) {
		keys := "q"
		if strings.Contains(pager, "head -1") {
			keys += "\n"
		}
		onTerminal(t, "exec hangwatch --idle 1h bash -c '"+pager+"'").press("prompt", keys).ends(0)
	})
}

func TestKeysTypedAheadStayForTheShell(t *testing.T) {
	t.Parallel()
	term := onTerminal(t, `hangwatch --idle 1h sh -c 'echo prompt; sleep 0.5'; read word; exit $word`)
	term.press("prompt", "7\n").ends(7)
}
