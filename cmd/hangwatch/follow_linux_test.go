package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/report"
)

func tail(r *report.Report) (lines []string) {
	for _, line := range r.OutputTail {
		lines = append(lines, line.Text)
	}
	return lines
}

func TestFileStaysAFileAndIsRead(t *testing.T) {
	cases(t, map[string]string{
		"new": ">log 2>&1", "appended to": ">>log 2>&1", "opened twice": ">>log 2>>log", "two files": ">log 2>errors",
	}, func(t *testing.T, redirection string) {
		j := finish(t, 124, `echo earlier >log; hangwatch $SOON --heartbeat 20ms --json r sh -c '
			test -f /dev/stdout -a -f /dev/stderr && echo both are files; exec subject nap' `+redirection)
		assert.Equal(t, []string{"both are files", ready}, tail(j.report("r")), "neither what was there nor a heartbeat")
	})
}

func TestFileThatIsEmptiedIsReadAnew(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `hangwatch $SOON --json r sh -c 'seq 5; sleep 0.1; echo the file starts again >/dev/stdout; exec subject nap' >>log`)
	assert.Subset(t, tail(j.report("r")), []string{"the file starts again", ready})
}

func TestOthersOutputInASharedLogIsNotTheCommands(t *testing.T) {
	t.Parallel()
	j := finish(t, 124, `while :; do echo a server says $((++i)); sleep 0.02; done &
		hangwatch --idle 0.5 --heartbeat 0.1 --json r subject nap 2>&1; status=$?; kill $!; exit $status`)
	assert.Equal(t, report.OutcomeIdle, j.report("r").Outcome)
}

func TestFailedWriteFails(t *testing.T) {
	t.Parallel()
	finish(t, 1, "hangwatch echo words >/dev/full")
	finish(t, 1, "hangwatch echo words 1</dev/null")
	finish(t, 1, unshare(t, "--mount")+`sh -c 'mkdir small; mount -t tmpfs -o size=4k none small; hangwatch seq 100000 >small/log 2>&1'`)
}
