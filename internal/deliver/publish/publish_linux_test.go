package publish

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func hung() *report.Report {
	return &report.Report{Schema: report.Schema, Outcome: report.OutcomeTimeout, ExitCode: 124, Verdict: &report.Verdict{Kind: report.Unknown}}
}

func TestTextGoesOutBeforeTheFiles(t *testing.T) {
	p := Publisher{JSON: filepath.Join(t.TempDir(), "r")}
	said := ""
	p.Deliver(hung(), Ready, Log{Say: func(text string) {
		if said == "" {
			assert.NoFileExists(t, p.JSON)
		}
		said += text
	}})
	assert.Regexp(t, "^hangwatch: ", said)
	assert.FileExists(t, p.JSON)
}

func TestFileHasNoNameWhileItIsWritten(t *testing.T) {
	dir := t.TempDir()
	if file, _, err := createUnnamed(dir + "/r"); err != nil {
		t.Skip("this file system has no unnamed files: ", err)
	} else {
		require.NoError(t, file.Close())
	}
	require.NoError(t, write(dir+"/r", unwatched, func(io.Writer) error {
		entries, err := os.ReadDir(dir)
		assert.Empty(t, entries, "a kill now would leave these behind")
		return err
	}))
	assert.FileExists(t, dir+"/r")
}

func TestPanicInARendererIsAnError(t *testing.T) {
	dir := t.TempDir()
	assert.ErrorContains(t, write(dir+"/r", unwatched, func(io.Writer) error { panic("nil map") }), "nil map")
	assert.NoFileExists(t, dir+"/r")
}

func TestRankThatNeverReportsIsNamed(t *testing.T) {
	dir := t.TempDir()
	p := Publisher{JSON: dir + "/r%r"}
	p.MarkPending(10, 0)
	p.MarkPending(11, 1)
	p.Stage(hung(), Final)

	ready, gaps := AwaitPending([]string{dir + "/r0", dir + "/r1"}, 0)
	assert.Equal(t, []string{dir + "/r0"}, ready)
	require.Len(t, gaps, 1)
	assert.Contains(t, gaps[0].Reason, "r1 has no report yet")

	file, err := os.Open(dir + "/r1")
	require.NoError(t, err)
	defer file.Close()
	pending, err := report.ReadJSON(file)
	require.NoError(t, err)
	assert.Equal(t, 1, *pending.Rank)
}
