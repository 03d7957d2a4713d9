package procpoll

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// sampleWhen samples the tree until the condition holds.
func sampleWhen(t testing.TB, tree Tree, what string, holds func(*Sample) bool) (s *Sample) {
	t.Helper()
	testprog.Until(t, what, func() bool {
		s = tree.Take(s)
		return holds(s)
	})
	return s
}

func sleepers(s *Sample) (n int) {
	for _, p := range s.Processes {
		for _, t := range p.Threads {
			if t.State == 'S' && strings.HasSuffix(t.Syscall.Name, "nanosleep") {
				n++
			}
		}
	}
	return n
}

func idlers(t testing.TB, n int, more ...string) (Tree, *Sample) {
	t.Helper()
	tree := Tree{Root: testprog.Start(t, append([]string{testprog.Shared(t, "testdata/idlers.c"), strconv.Itoa(n)}, more...)...)}
	return tree, sampleWhen(t, tree, "the threads sleep", func(s *Sample) bool { return sleepers(s) == n })
}

// family starts a script in a process group that is killed when the test ends.
func family(t *testing.T, script string, env ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), env...), &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	return cmd
}

func TestThreads(t *testing.T) {
	t.Parallel()
	tree, first := idlers(t, 200, "spin") // enough for several workers
	second := sampleWhen(t, tree, "main has run", func(s *Sample) bool {
		return s.Processes[0].Threads[0].CPU > first.Processes[0].Threads[0].CPU && s.Processes[0].Threads[0].Syscall.Name == "running"
	})
	threads := second.Processes[0].Threads
	require.Len(t, threads, 201)
	assert.True(t, slices.IsSortedFunc(threads, func(a, b Thread) int { return a.TID - b.TID }))
	assert.EqualValues(t, 'R', threads[0].State)
	assert.Equal(t, second.Time, threads[0].StillSince)

	sleeper := threads[1]
	assert.Equal(t, "a) R (\n\xff b", sleeper.Name)
	assert.Contains(t, sleeper.Wchan, "nanosleep")
	assert.NotZero(t, sleeper.Syscall.SP)
	_, denied := os.ReadFile("/proc/self/stack")
	assert.Equal(t, denied == nil, strings.Contains(strings.Join(sleeper.KernelStack, " "), "nanosleep"))
	assert.Equal(t, sleeper, tree.Take(second).Processes[0].Threads[1], "it has been still since the earlier sample")
}

func TestSleeperThatIsStoppedIsReadAgain(t *testing.T) {
	t.Parallel()
	tree, asleep := idlers(t, 1)
	require.NoError(t, syscall.Kill(tree.Root, syscall.SIGSTOP))
	sampleWhen(t, tree, "it has stopped", func(s *Sample) bool { return s.Processes[0].Threads[1].State == 'T' })
	assert.EqualValues(t, 'T', tree.Take(asleep).Processes[0].Threads[1].State)
}

func TestProcessLivesOnAfterItsMainThread(t *testing.T) {
	t.Parallel()
	tree, _ := idlers(t, 2)
	s := sampleWhen(t, tree, "main has exited", func(s *Sample) bool { return s.Processes[0].Threads[0].State == 'Z' })
	assert.False(t, s.Processes[0].Zombie)
	assert.Equal(t, 2, sleepers(s))
}

func TestZombieKeepsItsStatus(t *testing.T) {
	t.Parallel()
	s := sampleWhen(t, Tree{Root: family(t, "exit 7").Process.Pid}, "it has exited", func(s *Sample) bool { return s.Processes[0].Zombie })
	assert.Equal(t, 7, syscall.WaitStatus(s.Processes[0].WaitStatus).ExitStatus())
	assert.Empty(t, s.Processes[0].Threads)
}

func TestDescendantsStayWhenTheirParentGoes(t *testing.T) {
	t.Parallel()
	root := family(t, "(sleep 99 & wait) & exec sleep 99").Process.Pid
	testprog.Start(t, "sleep", "99") // a stranger
	tree := Tree{Root: root}
	whole := sampleWhen(t, tree, "both sleep", func(s *Sample) bool { return sleepers(s) == 2 })
	require.Len(t, whole.Processes, 3)
	child, grandchild := whole.Processes[1], whole.Processes[2]
	assert.Equal(t, []int{root, root, child.PID}, []int{whole.Processes[0].PID, child.PPID, grandchild.PPID})

	require.NoError(t, syscall.Kill(child.PID, syscall.SIGKILL))
	sampleWhen(t, tree, "a fresh look misses the orphan", func(*Sample) bool { return len(tree.List(nil).Processes) == 2 })
	assert.Equal(t, 2, sleepers(tree.Take(whole)))
}

func TestOrphansAreFoundByTheMarker(t *testing.T) {
	t.Parallel()
	marker := "MARKER=" + t.TempDir()
	root := family(t, "(sleep 99 &); exec sleep 99", marker).Process.Pid
	tree := Tree{Root: root, Marker: marker}
	sampleWhen(t, tree, "both sleep", func(s *Sample) bool { return sleepers(s) == 2 })
	assert.Len(t, tree.List(nil).Processes, 2) // that sample may have listed the subshell before it was reaped
	assert.Len(t, Tree{Root: root}.List(nil).Processes, 1)
}

// This test is not parallel, since the children of other tests would be adopted too.
func TestAdopterGivesOnlyItsYoungerChildren(t *testing.T) {
	testprog.Start(t, "sleep", "99")
	root, younger := testprog.Start(t, "sleep", "99"), testprog.Start(t, "sleep", "99")
	processes := Tree{Root: root, Adopter: os.Getpid()}.List(nil).Processes
	require.Len(t, processes, 2)
	assert.Equal(t, []int{root, younger}, []int{processes[0].PID, processes[1].PID})
}

func TestMissingRootHasNoTree(t *testing.T) {
	t.Parallel()
	assert.Empty(t, Tree{Root: 1 << 22}.Take(nil).Processes)
}

// BenchmarkPoll1000IdleThreads also reports the share of a core that polling every 5s takes.
func BenchmarkPoll1000IdleThreads(b *testing.B) {
	tree, sample := idlers(b, 1000)
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, kind := range []struct {
		name     string
		previous *Sample
	}{{"first", nil}, {"later", sample}} {
		b.Run(kind.name, func(b *testing.B) {
			var timeline Timeline
			before := cpu()
			for b.Loop() {
				timeline.Add(tree.Take(kind.previous))
			}
			b.ReportMetric(100*(cpu()-before).Seconds()/float64(b.N)/5, "%core")
		})
	}
}
