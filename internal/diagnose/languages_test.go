//go:build linux

package diagnose_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// copyOut puts a source where any user may read it.
func copyOut(t *testing.T, name string) string {
	source, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	path := filepath.Join(testprog.Dir(t), name)
	require.NoError(t, os.WriteFile(path, source, 0o644))
	return path
}

func TestGoroutines(t *testing.T) {
	source := copyOut(t, "goroutines.go")
	program := filepath.Join(filepath.Dir(source), "goroutines")
	testprog.Run(t, "go", "build", "-ldflags=-s -w", "-o", program, source)
	checkHangs(t, []string{program}, []hang{
		{"slowSubscriber", report.Blocked, "", "main.(*broker).deliver", "its counter is 1", 0},
		{"stoppedOnlyOne", report.Deadlock, report.Likely, "main.stoppedOnlyOne main.(*broker).report", "tell that thread to stop", 0},
		{"neverPublished", report.Blocked, "", "main.neverPublished", "in TestHang", 0},
		{"countedTwice", report.Blocked, "", "main.countedTwice", "never reached zero", 0},
		{"waitBeforeDraining", report.Deadlock, report.Likely, "main.waitBeforeDraining main.produce", "waits for room in the channel", 0},
		{"cancelTooLate", report.Blocked, "", "main.serve", "in TestHang/inner", 0},
		{"nestedLimit", report.Blocked, "", "main.(*limitedGroup).crawl", "itself holds a slot", 0},
		{"stuckHandler", report.Blocked, "", "main.gate.ServeHTTP", "whose other end is in", 0},
		{"unclosedBody", report.Blocked, "", "main.unclosedBody", "until its Body is closed", 0},
		{"missingNewline", report.Deadlock, report.Likely, "main.missingNewline main.echoLine", "check the protocol", 0},
		{"breakInSelect", report.Spin, "", "main.drain", "fed by main.drain", 64},
		{"unreadPipe", report.Blocked, "", "main.unreadPipe", "an io.Pipe", 0},
		{"heirOfOutput", report.Blocked, "", "sleep", "waits to read pipe", 0},
	})
}

func TestPythonLibraries(t *testing.T) {
	checkHangs(t, []string{testprog.Tool(t, "/usr/bin/python3"), copyOut(t, "libraries.py")}, []hang{
		{"one_task_of_a_pool", report.Blocked, "", "stall", "waits for the result of a future", 0},
		{"lost_job", report.Blocked, "", "lost_job", "every worker of its pool is idle", 0},
		{"inherited_end", report.Blocked, "", "await_end", "has inherited the other end", 0},
		{"failed_producer", report.Blocked, "", "failed_producer", "has failed with ValueError", 0},
		{"logger_never_stopped", report.Blocked, "", "write_lines", "to end", 0},
		{"failed_task", report.Blocked, "", "await_jobs", "has failed with ValueError", 1},
		{"framework_worker", report.Blocked, "", "stall", "idles in an event loop", 0},
		{"silent_streams", report.Deadlock, report.Likely, "ask answer", "check the protocol", 0},
	})
}
