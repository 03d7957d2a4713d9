package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestStatusIsTheCommands(t *testing.T) {
	type want struct {
		script string
		status int
		says   string
	}
	cases(t, map[string]want{
		"success":          {"hangwatch true", 0, ""},
		"failure":          {"hangwatch sh -c 'exit 7'", 7, ""},
		"its own 124":      {"hangwatch sh -c 'exit 124'", 124, ""},
		"signal":           {"hangwatch sh -c 'kill -TERM $$'", 143, ""},
		"crash":            {"ulimit -c 0; hangwatch subject stumble", 139, "stumble"},
		"not on PATH":      {"hangwatch no-such-program", 127, "no-such-program"},
		"no such file":     {"hangwatch ./missing", 127, "no such file"},
		"empty name":       {"hangwatch ''", 127, "not found"},
		"not executable":   {"touch data; hangwatch ./data", 126, "permission denied"},
		"the same on PATH": {"touch data; PATH=$PWD:$PATH hangwatch data", 126, "permission denied"},
		"directory":        {"hangwatch ./", 126, "permission denied"},
		"foreign binary":   {`printf '\177ELF\2\1\1\0\0' >p; chmod +x p; hangwatch ./p`, 126, "exec format"},
		"no #! line":       {`echo 'exit $1' >s; chmod +x s; hangwatch ./s 9`, 9, ""},
		"dot on PATH":      {`echo 'exit 5' >s; chmod +x s; PATH=.:$PATH hangwatch s`, 5, ""},
		"no PATH":          {"env -i $(which hangwatch) sh -c 'exit 3'", 3, ""},
		"as a rank":        {"PMI_RANK=1 PMI_SIZE=2 hangwatch sh -c 'exit 7'", 7, ""},
	}, func(t *testing.T, c want) {
		j := finish(t, c.status, c.script)
		if assert.Contains(t, j.read("stderr"), c.says); c.says == "" {
			assert.Empty(t, j.read("stderr"))
		}
	})
}

func TestCommandInheritsWhatItWouldUnwrapped(t *testing.T) {
	cases(t, map[string]string{"alone": "", "as a rank": "PMI_RANK=1 PMI_SIZE=2"}, func(t *testing.T, variables string) {
		j := finish(t, 0, `
			echo 'umask; ulimit -a; pwd; echo "$0 $KEPT"; cat; cat <&7; ls /proc/self/fd; exec grep -E "^Sig(Blk|Ign)" /proc/self/status' >probe
			umask 027; ulimit -Sn 333; ulimit -Sc 0; trap '' HUP INT; export KEPT='a b'
			bash probe <<<typed 7<<<seven >bare
			`+variables+` hangwatch bash probe <<<typed 7<<<seven >wrapped`)
		assert.Contains(t, j.read("bare"), "typed\nseven\n")
		assert.Equal(t, j.read("bare"), j.read("wrapped"))
	})
}

func TestStdinIsLeftForTheNextCommand(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "second\n", finish(t, 0, `printf 'first\nsecond\n' | { hangwatch bash -c 'read line'; cat; }`).read("stdout"))
}

func TestEachLimitEndsTheRun(t *testing.T) {
	cases(t, map[string]report.Outcome{"--timeout": report.OutcomeTimeout, "--idle": report.OutcomeIdle, "--test-timeout": report.OutcomeTimeout},
		func(t *testing.T, outcome report.Outcome) {
			flag := filepath.Base(t.Name())
			j := finish(t, 124, "hangwatch "+flag+" 0.2 --json r subject nap")
			r := j.report("r")
			assert.Equal(t, outcome, r.Outcome)
			assert.Equal(t, &report.Limit{Flag: flag, Seconds: 0.2}, r.Limit)
			assert.GreaterOrEqual(t, r.Elapsed, r.Limit.Seconds)
			assert.Regexp(t, "^hangwatch: .*"+string(r.Verdict.Kind), j.headline())
			assert.Equal(t, 1, strings.Count("\n"+j.read("stderr"), "\nhangwatch:"), "the report comes once")
			assert.Empty(t, j.living())
		})
}

func TestOutputPutsOffTheIdleLimit(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --idle 3s bash -c 'while ((SECONDS < 5)); do printf . >&2; sleep 0.1; done'`)
	assert.Regexp(t, `^\.+$`, j.read("stderr"))
}

func TestTestTimeoutSparesTheTimeBetweenTests(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, `hangwatch --test-timeout 50ms sh -c 'env printf "[ RUN      ] A.B\n[       OK ] A.B (0 ms)\n"; sleep 0.3'`)
	assert.Empty(t, j.read("stderr"))
}

func TestExitThatRacesTheLimit(t *testing.T) {
	t.Parallel()
	const runs = 24
	j := finish(t, 0, fmt.Sprintf(`for i in $(seq %d); do hangwatch --timeout $((20 + i))ms --json r$i sleep 0.03; echo $? >status$i; done`, runs))
	for i := 1; i <= runs; i++ {
		r := j.report(fmt.Sprint("r", i))
		assert.Equal(t, fmt.Sprintln(r.ExitCode), j.read(fmt.Sprint("status", i)))
		assert.Contains(t, []string{"exited 0", "timeout 124"}, fmt.Sprint(r.Outcome, " ", r.ExitCode))
	}
	assert.Empty(t, j.living())
}

func TestFailOnDeadlock(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, "hangwatch --timeout 0 --fail-on-deadlock --poll 50ms --json r subject deadlock")
	r := j.report("r")
	assert.Equal(t, report.OutcomeDeadlock, r.Outcome)
	assert.Equal(t, report.Proven, r.Verdict.Certainty)
	assert.Contains(t, functions(r), "dine")
}

func TestFailOnDeadlockSparesAContendedLock(t *testing.T) {
	t.Parallel()
	j := finish(t, 0, "hangwatch --fail-on-deadlock --poll 5ms --json r bash -c '(sleep 1; touch release) & exec subject contend'")
	assert.NotEmpty(t, j.report("r").Timeline)
	assert.Empty(t, j.read("stderr"))
}

func TestWithoutRights(t *testing.T) {
	t.Parallel()
	r := finish(t, 124, testprog.Strict(t)+" hangwatch $SOON --json r subject whirl").report("r")
	assert.Contains(t, functions(r), "whirl")
	assert.Subset(t, gapSources(r), []string{"kernel_stack"})
}
