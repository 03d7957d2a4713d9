package main

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDurations(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{
		"90": 90 * time.Second, "1.5m": 90 * time.Second, "2d": 48 * time.Hour, ".5h": 30 * time.Minute, "1e1s": 10 * time.Second,
		"300ms": 300 * time.Millisecond, "1m30s": 90 * time.Second, "0": 0, "0d": 0, "1e-12": 1, "inf": 100 * 365 * 24 * time.Hour,
	} {
		got, err := parseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "s", "soon", "-1", "-1m30s", "nan", "1,5", "5 s", "1dd", "1w"} {
		_, err := parseDuration(text)
		assert.Error(t, err, text)
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"90", "1.5m", "2d", "1m30s", "1e400"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, _ := parseDuration(text)
		assert.GreaterOrEqual(t, d, time.Duration(0))
	})
}

func TestDefaultTimeoutYieldsToOtherLimits(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]time.Duration{
		"true": 5 * time.Minute, "--idle 1 true": 0, "--test-timeout 1 true": 0, "--idle 0 true": 5 * time.Minute,
		"--timeout 0 true": 0, "--idle 1 --timeout=2 -- true": 2 * time.Second,
	} {
		f, err := parseRunFlags(strings.Fields(args))
		require.NoError(t, err, args)
		assert.Equal(t, want, f.cfg.Timeout, args)
	}
}

func TestBadUsageIsRefusedBeforeTheCommandStarts(t *testing.T) {
	cases(t, map[string][2]string{
		"unknown flag":    {"--timeot 1", "--timeot"},
		"duration":        {"--timeout soon", `"soon"`},
		"negative":        {"--idle=-1s", "negative"},
		"signal":          {"--signal LOUDLY", "LOUDLY"},
		"route":           {"--capture gdb", `"gdb"`},
		"shim and none":   {"--capture shim --no-shim", "shim"},
		"poll":            {"--poll 0", "--poll"},
		"repeat":          {"--repeat 0", "--repeat 0"},
		"jobs alone":      {"--jobs 2", "--repeat"},
		"sysfs":           {"--sysfs nowhere", "nowhere"},
		"kmsg":            {"--kmsg .", "directory"},
		"missing folder":  {"--json nowhere/r.json", "nowhere/r.json"},
		"folder":          {"--html .", "directory"},
		"one file, twice": {"--json r --junit r", "both name r"},
	}, func(t *testing.T, c [2]string) {
		j := finish(t, 125, "hangwatch "+c[0]+" touch ran")
		assert.Regexp(t, "^hangwatch: .*"+regexp.QuoteMeta(c[1]), j.headline())
		assert.NoFileExists(t, j.path("ran"))
	})
}

func TestMissingOperands(t *testing.T) {
	t.Parallel()
	for args, cause := range map[string]string{
		"": "no command", "--timeout": "--timeout", "show": "files", "attach": "one pid", "attach x": "not a pid",
		"attach 4194304": "no process", "kmsg a b": "one file", "doctor x": "only flags",
	} {
		assert.Contains(t, finish(t, 125, "hangwatch "+args).headline(), cause, args)
	}
}

func TestFlagsEndAtTheCommand(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "--json x\n", finish(t, 0, "hangwatch --timeout 1m echo --json x").read("stdout"))
	assert.Contains(t, finish(t, 127, "hangwatch -- show").headline(), `cannot run "show"`)
}

func TestHelpAndDocsNameEveryFlag(t *testing.T) {
	t.Parallel()
	help := finish(t, 0, "hangwatch --help").read("stdout")
	usage, err := os.ReadFile("../../docs/usage.md")
	require.NoError(t, err)
	f, err := parseRunFlags([]string{"true"})
	require.NoError(t, err)
	f.VisitAll(func(known *flag.Flag) {
		if !strings.HasPrefix(known.Name, "internal-") {
			assert.Contains(t, help, "--"+known.Name)
			assert.Contains(t, string(usage), "`--"+known.Name)
		}
	})
}
