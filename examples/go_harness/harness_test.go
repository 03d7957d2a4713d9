//go:build linux

// Package harness shows a Go harness around a native test program.
package harness

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hangwatch/hangwatch/report"
	"github.com/hangwatch/hangwatch/watchdog"
)

// A real harness would call t.Fatal(err), which prints the report. This program is meant to hang.
func TestNativeProgram(t *testing.T) {
	compiler, err := exec.LookPath("c++")
	if err != nil {
		t.Skip("there is no C++ compiler")
	}
	program := filepath.Join(t.TempDir(), "wait_for_flag")
	if out, err := exec.Command(compiler, "-O2", "-g", "-Wall", "-Wextra", "-Werror", "testdata/wait_for_flag.cpp", "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	err = watchdog.Run(t.Context(), exec.Command(program), watchdog.Config{Timeout: time.Second})

	var hang *watchdog.HangError
	if !errors.As(err, &hang) {
		t.Fatalf("want a hang, got %v", err)
	}
	frame, _ := hang.Report.Location()
	if hang.Report.Verdict.Kind != report.Spin || !strings.Contains(frame.Function, "wait_until_loaded") {
		t.Fatalf("want a spin in wait_until_loaded, got\n%v", hang)
	}
}
