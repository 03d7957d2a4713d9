//go:build linux

package diagnose_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/internal/testprog/hangtest"
	"github.com/hangwatch/hangwatch/report"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// A hang is a scenario of a program in testdata, and what must be said of it.
type hang struct {
	scenario string
	kind     report.Kind
	// certainty is checked where it is given.
	certainty report.Certainty
	// culprits names a function on each blamed stack; no other thread may be blamed.
	culprits string
	// says is on the first screen.
	says string
	// active is the number of threads that never come to rest.
	active int
}

func TestLocks(t *testing.T) {
	checkHangs(t, []string{testprog.Build(t, "testdata/locks.c")}, []hang{
		{"two", report.Deadlock, report.Proven, "one_then_two two_then_one", "waits for second, held by two_then_one", 0},
		{"three", report.Deadlock, report.Proven, "one_then_two two_then_three three_then_one", "3 threads", 2},
		{"recursive-robust", report.Deadlock, report.Proven, "one_then_two two_then_one", "", 0},
		{"inherit", report.Deadlock, report.Proven, "one_then_two two_then_one", "", 0},
		{"self", report.Deadlock, report.Proven, "lock_twice", "waits for itself", 0},
		{"self-with-ticker", report.Deadlock, report.Likely, "lock_twice", "not proven", 1},
		{"dead-owner", report.Deadlock, report.Proven, "take_abandoned", "has exited", 0},
		{"fork", report.Deadlock, report.Proven, "take_abandoned", "was forked", 0},
		{"dead-process", report.Deadlock, report.Proven, "take_shared", "has exited", 0},
		{"garbage", report.Deadlock, report.Likely, "take_abandoned", "no other thread is seen to hold it", 1},
		{"holder-reads", report.Blocked, "", "hold_and_read", "held by hold_and_read", 1},
		{"holder-spins", report.Spin, "", "hold_and_spin", "samples: ", 1},
		{"rwlock-reader", report.Deadlock, report.Proven, "write_then_lock lock_then_read", "waits for table", 0},
		{"rwlock-writer", report.Deadlock, report.Proven, "write_then_lock lock_then_write", "waits for table", 0},
		{"rwlock-upgrade", report.Deadlock, report.Likely, "upgrade", "waits for table", 0},
		{"rwlock-sleeper", report.Blocked, "", "read_and_sleep", "presumably", 0},
		{"join", report.Deadlock, report.Proven, "lock_then_join queue_behind", "to end", 0},
		{"join-by-state", report.Blocked, "", "read_forever", "waits for read_forever (tid", 1},
		{"stdio", report.Deadlock, report.Proven, "stream_then_lock lock_then_print", "stdio stream", 0},
		{"timed", report.Deadlock, report.Likely, "one_then_two try_for_long", "has a time-out", 0},
		{"producer", report.Spin, "", "produce", "waits on filled", 1},
		{"lost-wakeup", report.Blocked, "", "consume", "3 idle in idle_worker", 1},
		{"barrier", report.Blocked, "", "miss_barrier", "3 of 4 have arrived", 0},
		{"spinning-barrier", report.Blocked, "", "await_round", "polls phase", 4},
		{"destroy", report.Blocked, "", "destroy", "to destroy it", 0},
		{"eventfd", report.Blocked, "", "complete", "whose code would end this wait", 1},
		{"fed-pipe", report.Blocked, "", "complete", "whose code would end this wait", 1},
		{"handler", report.Deadlock, report.Likely, "log_signal", "inside a signal handler", 0},
		{"gate", report.Deadlock, report.Likely, "wait_at_gate", "not proven", 0},
		{"leader-gone", report.Deadlock, report.Proven, "one_then_two two_then_one", "", 0},
	})
}

func TestLocksOfOtherBuilds(t *testing.T) {
	t.Run("static", func(t *testing.T) {
		checkHangs(t, []string{testprog.Build(t, "testdata/locks.c", "-static", "-O0")}, []hang{
			{"two", report.Deadlock, report.Proven, "one_then_two two_then_one", "", 0},
			{"holder-spins", report.Spin, "", "hold_and_spin", "", 1},
		})
	})
	t.Run("musl", func(t *testing.T) {
		checkHangs(t, []string{testprog.BuildWith(t, "musl-gcc", "testdata/locks.c")}, []hang{
			{"two", report.Deadlock, report.Likely, "one_then_two two_then_one", "does not say who holds it", 0},
			{"holder-spins", report.Spin, "", "hold_and_spin", "", 1},
		})
	})
}

func TestProcesses(t *testing.T) {
	checkHangs(t, []string{testprog.Build(t, "testdata/processes.c")}, []hang{
		{"full-pipe", report.Deadlock, report.Proven, "fill_pipe reap", "waits for room in pipe:", 0},
		{"two-pipes", report.Deadlock, report.Proven, "read_reply read_request", "", 0},
		{"own-pipe", report.Deadlock, report.Proven, "read_own_pipe", "open in itself", 0},
		{"self-pipe", report.Deadlock, report.Likely, "read_own_pipe", "not proven", 0},
		{"pipe-until-term", report.Deadlock, report.Likely, "read_own_pipe", "not proven", 0},
		{"heir", report.Blocked, "", "hold_pipe", "whose write end is open in", 0},
		{"poll", report.Spin, "", "compute", "", 1},
		{"range-lock", report.Blocked, "", "hold_byte", "/lock, held by", 1},
		{"flock-twice", report.Deadlock, report.Proven, "flock_twice", "/lock, held by itself", 0},
		{"socketpair", report.Deadlock, report.Likely, "await_peer await_parent", "", 0},
		{"tcp", report.Blocked, "", "await_server", "-> 127.0.0.1:", 1},
		{"sleep", report.Blocked, "", "sleep_for", "sleeps for 16m40s", 0},
		{"deadline", report.Blocked, "", "sleep_until", "sleeps for another 1", 0},
		{"stdin", report.Blocked, "", "ask", "standard input", 1},
		{"stopped", report.Stopped, report.Proven, "stop_here", "", 0},
		{"vfork", report.Uninterruptible, report.Proven, "spawn", "", 0},
		{"file-poll", report.Spin, "", "look_for_file", "", 1},
		{"dead-child", report.Crash, report.Likely, "scribble", "SIGSEGV (null pointer", 0},
	})
}

func TestStandardLibrary(t *testing.T) {
	checkHangs(t, []string{testprog.Build(t, "testdata/library.cpp")}, []hang{
		{"static-init", report.Deadlock, report.Likely, "look_up Registry::Registry", "begun by", 0},
		{"async", report.Spin, "", "poll_device", "", 1},
		{"promise", report.Spin, "", "poll_device", "", 1},
		{"spin-lock", report.Spin, "", "yield_forever", "", 1},
		{"starved-pool", report.Blocked, "", "await_subtask await_subtask", "each inside a task", 1},
		{"deep", report.Blocked, "", "descend", "recursion", 0},
	})
}

func TestPython(t *testing.T) {
	source, err := os.ReadFile("testdata/scripts.py")
	require.NoError(t, err)
	script := filepath.Join(testprog.Dir(t), "scripts.py")
	require.NoError(t, os.WriteFile(script, source, 0o644))
	checkHangs(t, []string{testprog.Tool(t, "/usr/bin/python3"), script}, []hang{
		{"joined_spinner", report.Spin, "", "count_forever", "", 2},
		{"joined_consumer", report.Blocked, "", "take_from", "jobs.get()", 0},
		{"joined_consumer_with_ticker", report.Blocked, "", "take_from", "", 1},
		{"crossed_locks", report.Deadlock, report.Likely, "take_both take_both", "with second", 0},
		{"gil_then_lock", report.Deadlock, report.Proven, "gil_then_lock lock_then_need_gil", "the GIL", 1},
		{"unread_pipe", report.Deadlock, report.Proven, "unread_pipe chatter", "", 0},
		{"polled_child", report.Blocked, "", "nap", "", 1},
		{"piped_child", report.Blocked, "", "nap", "", 0},
		{"event_loop", report.Blocked, "", "event_loop.<locals>.wait", "waits on an asyncio event", 0},
		{"join_before_draining", report.Deadlock, report.Proven, "join_before_draining _exit_function Queue._feed", "waits for room in pipe", 0},
		{"sleepy_pool", report.Blocked, "", "sleepy_worker", "", 0},
		{"crashing_pool", report.Crash, report.Likely, "crashing_worker", "SIGSEGV", 0},
		{"pool_with_idle_workers", report.Blocked, "", "await_signal", "waits for the result of", 0},
		{"lost_task", report.Blocked, "", "lost_task", "every worker of its pool is idle", 0},
		{"starved_pool_in_child", report.Blocked, "", "split", "queued in a pool of 1", 0},
		{"absent_process", report.Blocked, "", "await_signal", "waits at the barrier", 0},
		{"stuck_handler", report.Blocked, "", "await_signal", "waits on tcp", 0},
		{"unread_request", report.Blocked, "", "nap", "5 bytes lie unread", 0},
		{"dead_thread", report.Blocked, "", "dead_thread", "has died: KeyError: 'id'", 0},
		{"ended_child", report.Blocked, "", "ended_child", "exited with status 3", 0},
		{"short_world", report.Blocked, "", "", "rank 2", 0},
		{"pool", report.Spin, "", "pool_worker", "", 1},
	})
}

func TestShell(t *testing.T) {
	checkHangs(t, []string{"sh", "-c"}, []hang{
		{"{ echo ready >&2; exec sleep 1000; } | cat", report.Blocked, "", "sleep", "whose write end is open in sleep", 0},
		{"x=$(sleep 1000 & echo ready >&2)", report.Blocked, "", "sleep", "every copy of its write end", 0},
		{"(while sleep 1000; do :; done) & tail -f /dev/null & echo ready >&2; cat; :", report.Blocked, "", "cat", "standard input", 0},
		{"exec 3<&0; cat <&3 & job=$!; (while sleep 1000; do :; done) & echo ready >&2; wait $job", report.Blocked, "", "cat", "standard input", 0},
	})
}

func TestBash(t *testing.T) {
	checkHangs(t, []string{testprog.Tool(t, "bash"), "-c"}, []hang{
		{"beat() { while sleep 1000; do :; done; }; beat & disown; exec 3<&0; cat <&3 & echo ready >&2; wait", report.Blocked, "", "cat", "standard input", 0},
	})
}

// checkHangs runs each scenario in a strict container, where the fewest routes work.
func checkHangs(t *testing.T, program []string, hangs []hang) {
	t.Parallel()
	strict, hangwatch := testprog.Strict(t), testprog.Hangwatch(t)
	for _, h := range hangs {
		t.Run(h.scenario, func(t *testing.T) {
			t.Parallel()
			r := hangtest.Cancel(t, h.active, slices.Concat([]string{strict, hangwatch, "--json", "report.json", "--"}, program, []string{h.scenario}))
			text := r.Text()
			t.Log("\n" + text)
			assert.Equal(t, h.kind, r.Verdict.Kind)
			if h.certainty != "" {
				assert.Equal(t, h.certainty, r.Verdict.Certainty)
			}
			assert.ElementsMatch(t, strings.Fields(h.culprits), blamed(r, strings.Fields(h.culprits)))
			lines := strings.Split(text, "\n")
			assert.Contains(t, strings.Join(lines[:min(len(lines), 25)], "\n"), h.says)
		})
	}
}

// blamed returns, for each culprit, the innermost of the functions that is on its stack, or else its name.
func blamed(r *report.Report, functions []string) (names []string) {
	for _, p := range r.Processes {
		for _, thread := range p.Threads {
			if i := slices.IndexFunc(thread.Frames, func(f report.Frame) bool { return slices.Contains(functions, f.Function) }); thread.Blamed && i >= 0 {
				names = append(names, thread.Frames[i].Function)
			} else if thread.Blamed {
				names = append(names, thread.Name)
			}
		}
	}
	return names
}
