package source

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/report"
)

func TestCatchTestIsNamedFromItsSource(t *testing.T) {
	path := filepath.Join(t.TempDir(), "suite.cpp")
	require.NoError(t, os.WriteFile(path, []byte("TEST_CASE(\"first\") {}\r\nTEST_CASE(\r\n  \"the \\\"second\\\"\", \"[gpu]\") {\r\n  log(\"x\");\r\n  wait();\r\n}\r\n"), 0o644))
	assert.Equal(t, `the "second"`, catchTest(0, []report.Frame{{Function: "C_A_T_C_H_T_E_S_T_2", File: path, Line: 5}}))
}

func TestLineIsNotQuotedAfterARebuild(t *testing.T) {
	dir := t.TempDir()
	frame := report.Frame{Module: filepath.Join(dir, "test"), File: filepath.Join(dir, "test.c"), Line: 1}
	build := func(source string) {
		_ = os.Remove(frame.Module)
		require.NoError(t, os.WriteFile(frame.File, []byte(source), 0o644))
		require.NoError(t, os.WriteFile(frame.Module, []byte("code"), 0o644))
	}
	build("wait();")
	binary, err := os.Open(frame.Module)
	require.NoError(t, err)
	defer binary.Close()
	loaded, err := unix.Mmap(int(binary.Fd()), 0, 1, unix.PROT_READ, unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(loaded)) }()
	assert.Equal(t, "wait();", lineOf(os.Getpid(), frame))

	build("other();")
	// A file's clock lags by a tick, which could date the rebuild before this process's start.
	require.NoError(t, os.Chtimes(frame.Module, time.Time{}, time.Now().Add(time.Minute)))
	assert.Empty(t, lineOf(os.Getpid(), frame))
}
