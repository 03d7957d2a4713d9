//go:build linux

package diagnose_test

import (
	"path/filepath"
	"testing"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

func TestStartsAndEndings(t *testing.T) {
	checkHangs(t, []string{testprog.Build(t, "testdata/endings.c")}, []hang{
		{"fifo", report.Blocked, "", "open_fifo", "waits to open the FIFO log (nobody has opened its other end for reading)", 0},
		{"closed", report.Blocked, "", "accept_clients", "close does not wake", 0},
		{"masked", report.Blocked, "", "serve", "was sent SIGHUP, which it blocks", 0},
		{"own-pipe", report.Blocked, "", "read_own_pipe", "find the thread that should write", 0},
		{"main-gone", report.Blocked, "", "", "until its 2 other threads do", 1},
		{"main-gone-in-child", report.Blocked, "", "", "until its 2 other threads do", 1},
		{"one-survivor", report.Blocked, "", "serve", "its main thread has ended", 0},
	})
}

func TestServersThatKeepAClientWaiting(t *testing.T) {
	checkHangs(t, []string{testprog.Tool(t, "/usr/bin/python3"), copyOut(t, "servers.py")}, []hang{
		{"second_client", report.Blocked, "", "second_client", "that is an earlier connection to the same port", 0},
		{"managed_lock", report.Blocked, "", "managed_lock", "an object of a multiprocessing.Manager", 1},
		{"managed_method", report.Blocked, "", "Store.load", "", 1},
		{"await_banner", report.Blocked, "", "await_banner", "is an idle server", 0},
		{"await_banner_through_shell", report.Blocked, "", "await_banner", "is an idle server", 0},
		{"run_server_to_its_end", report.Blocked, "", "accept_forever", "nobody connects", 0},
	})
}

func TestReadLockTakenTwice(t *testing.T) {
	source := copyOut(t, "rwmutex.go")
	program := filepath.Join(filepath.Dir(source), "rwmutex")
	testprog.Run(t, "go", "build", "-ldflags=-s -w", "-o", program, source)
	checkHangs(t, []string{program}, []hang{
		{"advice", report.Deadlock, report.Likely, "main.readAgain main.write", "a second RLock waits for the first", 0},
	})
}
