package diagnose

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// sleeper returns a thread that has long been in the wait, in a function of the user's that nothing else runs.
func sleeper(tid int, function string, wait report.Wait) report.Thread {
	return report.Thread{
		TID: tid, Name: "test", State: "S", Syscall: "futex", Wait: &wait, Frames: stack("libc.so.6", "wait", function),
		Activity: report.Activity{Window: 1, Still: 30},
	}
}

func ticker(tid int, function string) report.Thread {
	t := sleeper(tid, function, report.Wait{Kind: report.WaitSleep, Timed: true, Length: 0.05})
	t.Activity = report.Activity{Window: 1, Wakeups: 20}
	return t
}

// randomTree returns three processes whose threads wait for each other in every way that the model has.
func randomTree(chance *rand.Rand) *report.Report {
	kinds := []report.WaitKind{
		report.WaitLock, report.WaitLock, report.WaitOnce, report.WaitJoin, report.WaitEvent, report.WaitFuture, report.WaitGroup, report.WaitBarrier,
		report.WaitReceive, report.WaitSend, report.WaitSemaphore, report.WaitChild, report.WaitPipeRead, report.WaitPipeWrite, report.WaitSocket,
		report.WaitPoll, report.WaitSleep, report.WaitSignal,
	}
	evidence := []report.Evidence{
		report.EvidenceRecorded, report.EvidenceHeld, report.EvidenceRuns, report.EvidenceMember,
		report.EvidenceWakes, report.EvidenceRefers, report.EvidenceStarted, report.EvidenceStill,
	}
	pids := []int{10, 20, 30}
	r := timedOut()
	r.Processes = nil
	for _, pid := range pids {
		p, count := report.Process{PID: pid, PPID: pid - 10, Argv: []string{fmt.Sprint("test", pid)}}, 1+chance.IntN(5)
		for tid := pid; tid < pid+count; tid++ {
			function := fmt.Sprint("step", chance.IntN(6))
			wait := report.Wait{Kind: kinds[chance.IntN(len(kinds))], Timed: chance.IntN(8) == 0}
			switch known := traitsOf[wait.Kind]; {
			case known.inMemory && (known.exclusive || wait.Kind == report.WaitJoin) && chance.IntN(2) == 0:
				// Other proofs rest on every thread of a process, so any new one rightly undoes them.
				wait.Holder = pid + chance.IntN(count)
				wait.Confirmed = wait.Holder != tid && chance.IntN(2) == 0
			case known.inMemory:
				wait.Address = report.Address(1 + chance.IntN(4))
				for range chance.IntN(3) {
					wait.Releasers = append(wait.Releasers, report.Releaser{TID: pid + chance.IntN(count), Evidence: evidence[chance.IntN(len(evidence))]})
				}
			case wait.Kind == report.WaitPipeRead || wait.Kind == report.WaitPipeWrite:
				// Any new thread could serve a pipe of its own process, so these lead to another.
				wait.Processes = []int{pids[(slices.Index(pids, pid)+1+chance.IntN(2))%len(pids)]}
			case wait.Kind != report.WaitSleep && wait.Kind != report.WaitSignal:
				wait.Processes = []int{pids[chance.IntN(len(pids))]}
			}
			thread := sleeper(tid, function, wait)
			switch chance.IntN(12) {
			case 0:
				thread = running(tid, stack("libm.so.6", "sin", function))
			case 1:
				thread = ticker(tid, function)
			}
			p.Threads = append(p.Threads, thread)
		}
		r.Processes = append(r.Processes, p)
	}
	return r
}

// addBystanders gives each process the threads that healthy programs have. Any of them may refer to what others wait for.
func addBystanders(chance *rand.Rand, r *report.Report) {
	for i := range r.Processes {
		p := &r.Processes[i]
		own := len(p.Threads)
		for n := range chance.IntN(8) {
			tid := []int{1, 1000}[chance.IntN(2)]*p.PID*100 + n
			bystanders := []report.Thread{
				ticker(tid, "heartbeat"),
				sleeper(tid, "report_metrics", report.Wait{Kind: report.WaitSleep, Timed: true, Length: 60, Periodic: true}),
				sleeper(tid, "idle_worker", report.Wait{Kind: report.WaitSemaphore, Address: 100}),
				sleeper(tid, "take_job", report.Wait{Kind: report.WaitReceive, Address: 200, ForWork: true}),
				sleeper(tid, "await_signal", report.Wait{Kind: report.WaitSignal}),
				sleeper(tid, "accept_clients", report.Wait{Kind: report.WaitSocket, Listening: true}),
				sleeper(tid, "read_commands", report.Wait{Kind: report.WaitSocket, Processes: []int{p.PID}}),
				sleeper(tid, "event_loop", report.Wait{Kind: report.WaitPoll}),
			}
			p.Threads = append(p.Threads, bystanders[chance.IntN(len(bystanders))])
			if w := p.Threads[chance.IntN(own)].Wait; w != nil && w.Address != 0 {
				weak := []report.Evidence{report.EvidenceRefers, report.EvidenceStarted}[chance.IntN(2)]
				w.Releasers = append(w.Releasers, report.Releaser{TID: tid, Evidence: weak})
			}
		}
		chance.Shuffle(len(p.Threads), reorder(p.Threads))
		for _, t := range p.Threads {
			if t.Wait != nil {
				chance.Shuffle(len(t.Wait.Releasers), reorder(t.Wait.Releasers))
			}
		}
	}
}

func reorder[T any](list []T) func(i, j int) {
	return func(i, j int) { list[i], list[j] = list[j], list[i] }
}

func TestBystandersChangeNoVerdict(t *testing.T) {
	kinds := map[report.Kind]int{}
	trees := testprog.Rounds(6000)
	for seed := range uint64(trees) {
		alone := randomTree(rand.New(rand.NewPCG(seed, 0)))
		chance := rand.New(rand.NewPCG(seed, 0))
		crowded := randomTree(chance)
		addBystanders(chance, crowded)
		Report(alone)
		Report(crowded)
		kinds[alone.Verdict.Kind]++
		same := alone.Verdict.Kind == crowded.Verdict.Kind &&
			slices.Equal(slices.Sorted(slices.Values(alone.Verdict.Culprits)), slices.Sorted(slices.Values(crowded.Verdict.Culprits)))
		if !same {
			assert.Failf(t, "the verdict changed", "seed %d\n%+v\n%+v", seed, *alone.Verdict, *crowded.Verdict)
		}
	}
	for _, kind := range []report.Kind{report.Blocked, report.Deadlock, report.Spin} {
		assert.Greater(t, kinds[kind], trees/20, "too few trees end in %s to prove anything", kind)
	}
}

func TestEvidenceThatALinkNeeds(t *testing.T) {
	const waiter, other = 10, 11
	others := map[string]report.Thread{
		"idle":    sleeper(other, "work", report.Wait{Kind: report.WaitReceive, Address: 2}),
		"ticker":  ticker(other, "work"),
		"reader":  sleeper(other, "work", report.Wait{Kind: report.WaitSocket}),
		"sender":  sleeper(other, "work", report.Wait{Kind: report.WaitSend, Address: 2}),
		"spinner": running(other, stack("libm.so.6", "sin", "work")),
	}
	for evidence, followed := range map[report.Evidence][]string{
		"":                     nil,
		report.EvidenceStarted: {"sender", "spinner"},
		report.EvidenceRefers:  {"sender", "spinner"},
		report.EvidenceWakes:   {"ticker", "reader", "sender", "spinner"},
		report.EvidenceRuns:    {"idle", "ticker", "reader", "sender", "spinner"},
	} {
		for name, thread := range others {
			wait := report.Wait{Kind: report.WaitEvent, Address: 1}
			if evidence != "" {
				wait.Releasers = []report.Releaser{{TID: other, Evidence: evidence}}
			}
			r := timedOut(sleeper(waiter, "await", wait), thread)
			Report(r)
			if !slices.Contains(followed, name) {
				assert.Equal(t, []int{waiter}, r.Verdict.Culprits, "%s, %q", name, evidence)
				if name == "spinner" {
					assert.Contains(t, r.Verdict.Notes[0], "not blamed: work (tid 11) is running")
				}
				continue
			}
			assert.Equal(t, []int{other}, r.Verdict.Culprits, "%s, %q", name, evidence)
			assert.Equal(t, evidence, r.Verdict.Chain[0].Evidence)
			assert.Equal(t, evidence != report.EvidenceRuns, r.Verdict.Chain[0].Inferred)
		}
	}
}

func TestAGoroutineSeenRunningOnceIsNotBlamed(t *testing.T) {
	goroutine := func(id, creator int, wait *report.Wait, library, user string) report.Thread {
		frames := []report.Frame{{Function: library}, {Function: user, User: true}, {Function: "testing.tRunner"}}
		return report.Thread{Goroutine: id, Creator: creator, State: "S", Wait: wait, Frames: frames}
	}
	parent := goroutine(5, 1, &report.Wait{Kind: report.WaitReceive, Address: 1}, "testing.(*T).Run", "TestParent")
	parent.RunsTest = true
	subtest := goroutine(6, 5, &report.Wait{Kind: report.WaitReceive, Address: 2}, "runtime.chanrecv", "awaitReply")
	passerby := report.Thread{TID: 12, Goroutine: 7, Creator: 6, State: "R", Frames: stack("test", "syscall.Syscall6", "flush")}
	r := timedOut(parent, subtest, passerby)
	Report(r)
	assert.Equal(t, report.Blocked, r.Verdict.Kind)
	for _, thread := range r.Processes[0].Threads {
		assert.Equal(t, thread.Goroutine == 6, thread.Blamed, "goroutine %d", thread.Goroutine)
	}
}

func TestAThreadThatDiedIsQuoted(t *testing.T) {
	for want, lines := range map[string][]string{
		"Thread-1 (read) has died: KeyError: 'id'": {"Exception in thread Thread-1 (read):", "Traceback (most recent call last):", "    raise KeyError", "KeyError: 'id'"},
		"feeder has died: no such device":          {"thread 'feeder' (412) panicked at src/main.rs:3:5:", "no such device"},
		"Process-2 has died: queue.Empty":          {"Process Process-2:", "Traceback (most recent call last):", "queue.Empty"},
	} {
		r := timedOut(sleeper(10, "await", report.Wait{Kind: report.WaitReceive}))
		for _, line := range lines {
			r.OutputTail = append(r.OutputTail, report.Line{Text: line})
		}
		Report(r)
		assert.Equal(t, []string{"the output shows that " + want}, r.Verdict.Notes)
	}
}

// Every thread waits for all the others, through one shared list.
func BenchmarkSharedReleasers(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size, "-threads"), func(b *testing.B) {
			r, all := timedOut(), make([]report.Releaser, size)
			for i := range all {
				all[i] = report.Releaser{TID: 10 + i, Evidence: report.EvidenceRefers}
				wait := report.Wait{Kind: report.WaitLock, Address: report.Address(1 + i), Releasers: all}
				r.Processes[0].Threads = append(r.Processes[0].Threads, sleeper(10+i, fmt.Sprint("step", i), wait))
			}
			for b.Loop() {
				Report(r)
			}
		})
	}
}
