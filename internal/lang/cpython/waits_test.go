//go:build linux

package cpython

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/binary/memory"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// hostOf gives what a capture would know of the threads' system calls.
func hostOf(in *Interpreter) Host {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	host := Host{
		Threads: map[int]HostThread{}, OwnPIDs: true, Now: time.Duration(now.Nano()),
		Descriptor: func(int, bool) *report.Wait { return nil },
		Peers:      func(int) []int { return nil },
	}
	for tid := range in.Threads {
		seen := HostThread{TID: tid, Wait: &report.Wait{Kind: report.WaitFile}, Still: true}
		seen.Futex, _, _, _ = inSyscall(tid, syscall.SYS_FUTEX)
		host.Threads[tid] = seen
	}
	return host
}

// describeWaits puts each wait in one line, by the waiter's name.
func describeWaits(in *Interpreter, waits *Waits) map[string]string {
	name := func(tid, task int) string {
		if task != 0 {
			return waits.Tasks[task-1].Stack.Name
		}
		return cmp.Or(in.Threads[tid].Name, "main")
	}
	describe := func(w *report.Wait) string {
		var links []string
		for _, r := range w.Releasers {
			links = append(links, string(r.Evidence)+":"+name(r.TID, r.Task))
		}
		slices.Sort(links)
		if w.Holder != 0 {
			links = append(links, "holder:"+name(w.Holder, 0))
		}
		if len(w.Processes) > 0 {
			links = append(links, "processes:"+strconv.Itoa(len(w.Processes)))
		}
		if w.ForWork {
			return "idle"
		}
		return fmt.Sprintf("%s, %s %v%s", w.Kind, w.Object, links, w.Lost)
	}
	lines := map[string]string{}
	for tid, wait := range waits.Threads {
		if line := describe(wait); line != "idle" || !strings.HasPrefix(name(tid, 0), "Thread-") {
			lines[name(tid, 0)] = line
		}
	}
	for _, task := range waits.Tasks {
		if task.Wait != nil {
			lines[task.Stack.Name] = describe(task.Wait)
		}
	}
	return lines
}

// awaitWaits runs a scene of waits.py until every thread and task has reached the wait that is wanted of it.
func awaitWaits(t *testing.T, python, scene string, want map[string]string) (waits *Waits) {
	pid, _ := start(t, 1, python, "testdata/waits.py", scene)
	space, mem := open(t, pid)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		in, err := Read(space, mem)
		require.NoError(t, err)
		waits = in.ReadWaits(mem, hostOf(in))
		require.NoError(t, waits.Err)
		require.Equal(t, want, describeWaits(in, waits))
	}, testprog.Patience, 50*time.Millisecond)
	return waits
}

func TestThreadWaits(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		awaitWaits(t, python, "threads", map[string]string{
			"relocker":         "lock, the lock Client.lock [held:relocker]",
			"with_waiter":      "lock, the lock table_lock [held:with_holder]",
			"second_waiter":    "lock, the lock table_lock [held:with_holder]",
			"acquire_waiter":   "lock, the lock plain [held:acquirer]",
			"guard_waiter":     "lock, the lock first [held:wrapper]",
			"generator_waiter": "lock, the lock second [held:wrapper]",
			"stack_waiter":     "lock, the lock third [held:wrapper]",
			"leak_waiter":      "lock, the lock leaked []",
			"rlock_waiter":     "lock, the RLock reentrant [holder:owner]",
			"permit_waiter":    "semaphore, the semaphore permits [held:permit_holder]",
			"sleeper":          "event, the condition changed [wakes:notifier]",
			"latecomer":        "lock, the lock changed [held:notifier]",
			"import_waiter":    "once, the import of slow_module [holder:importer]",
			"getter":           "receive, the queue stage.inbox [wakes:producer]",
			"simple_getter":    "receive, the queue stage.simple [wakes:producer]",
			"putter":           "send, the queue stage.outbox [wakes:consumer]",
			"queue_joiner":     "group, the queue stage.outbox [wakes:consumer]",
			"event_waiter":     "event, the event stage.done [wakes:producer]",
			"barrier_waiter":   "barrier, the barrier stage.meeting [wakes:producer]",
			"caller":           "future, the future reply [wakes:dispatcher]",
			"joiner":           "join, the thread producer [holder:producer]",
			"parent":           "child,  [processes:1]",
			"main":             "join, the thread lingerer [holder:lingerer]",
		})
	})
}

func TestPoolWaits(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		awaitWaits(t, python, "pools", map[string]string{
			"result_waiter": "future, the future running [runs:busy_0]",
			"queued_waiter": "future, the future queued [member:busy_0]",
			"all_waiter":    "group, a group of futures [runs:busy_0]",
			"job_waiter":    "future, the pool job job [runs:classic]",
			"idle_0":        "idle",
		})
	})
}

func TestTaskWaits(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		waits := awaitWaits(t, python, "tasks", map[string]string{
			"main":         "future, the task root [recorded:root]",
			"root":         "group, a group of tasks [recorded:lock_waiter recorded:offloader]",
			"lock_waiter":  "lock, the asyncio lock lock [held:lock_holder]",
			"lock_holder":  "receive, the asyncio queue inbox [wakes:feeder]",
			"feeder":       "sleep,  []",
			"event_waiter": "event, the asyncio event wake [wakes:lock_holder]",
			"offloader":    "future, a future [runs:offload_0]",
			"forgotten":    "future, the future reply []",
			"blocked_loop": "future, a future [runs:blocked_loop]",
			"starved":      "lock, its event loop [held:blocked_loop]",
		})
		holder := waits.Tasks[slices.IndexFunc(waits.Tasks, func(task Task) bool { return task.Stack.Name == "lock_holder" })]
		var lines []string
		source, err := os.ReadFile("testdata/waits.py")
		require.NoError(t, err)
		for _, f := range holder.Stack.Merge(nil, nil)[1:] {
			lines = append(lines, strings.TrimSpace(strings.Split(string(source), "\n")[f.Line-1]))
		}
		assert.Equal(t, []string{"yield await inbox.get()", "async for _ in items():", "await inner()"}, lines)
	})
}

func TestLocals(t *testing.T) {
	forEachPython(t, func(t *testing.T, python string) {
		pid, _ := start(t, 1, python, "testdata/waits.py", "variables")
		awaitRead(t, pid)
		space, mem := open(t, pid)
		in := mustRead(t, space, mem)
		frames := in.Threads[pid].Merge(nil, nil)
		frames[1].User = true
		assert.Empty(t, in.Threads[pid].Locals(frames))

		in.ReadLocals(mem, nil)
		values := map[string]string{}
		for _, local := range in.Threads[pid].Locals(frames) {
			assert.Equal(t, 1, local.Frame)
			values[local.Name] = local.Value
		}
		assert.Equal(t, map[string]string{
			"path": "'cache/build.lock'", "count": "-3", "ratio": "2.0", "big": "1099511627776", "raw": `b'it\'s\n'`,
			"token":   "'" + strings.Repeat("x", maxShownText) + "…'",
			"options": "{'deep': <list of 2>, 'on': True}", "rows": "[None, (), 'é', 4, <2 more>]", "client": "<Client>",
		}, values)
	})
}

func TestOpcodeTablesAreThoseOfPython(t *testing.T) {
	source, err := os.ReadFile("opcodes.go")
	require.NoError(t, err)
	forEachPython(t, func(t *testing.T, python string) {
		assert.Contains(t, string(source), testprog.Run(t, python, "mkopcodes.py"))
	})
}

func TestDamagedObjectsGiveBoundedWaits(t *testing.T) {
	seeds := uint64(2)
	if testprog.All() {
		seeds = 16
	}
	forEachPython(t, func(t *testing.T, python string) {
		for scene, threads := range map[string]int{"threads": 30, "tasks": 3} {
			pid, _ := start(t, 1, python, "testdata/waits.py", scene)
			space, intact := open(t, pid)
			var in *Interpreter
			testprog.Until(t, "the threads have started", func() bool {
				in, _ = Read(space, intact)
				return in != nil && len(in.Threads) >= threads
			})
			for seed := range seeds {
				mem := memory.NewCache(garbled{intact, seed})
				waits := in.ReadWaits(mem, hostOf(in))
				in.ReadLocals(mem, waits.Tasks)
				for _, wait := range waits.Threads {
					assert.LessOrEqual(t, len(wait.Releasers), maxReleasers)
				}
			}
		}
	})
}
