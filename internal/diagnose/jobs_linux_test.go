package diagnose

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// These tests run the real PyTorch and Open MPI of the environment that HANGWATCH_TEST_JOBS names.

// jobPatience allows for five imports of PyTorch on a busy machine.
const jobPatience = 5 * time.Minute

// A realJob is a shell command in a network namespace with loopback alone, as launchers listen on every interface.
type realJob struct {
	*testing.T
	cmd  *exec.Cmd
	done chan struct{}
}

func startJob(t *testing.T, command string) *realJob {
	t.Helper()
	prefix := os.Getenv("HANGWATCH_TEST_JOBS")
	if prefix == "" {
		testprog.Missing(t, "HANGWATCH_TEST_JOBS names no environment with PyTorch and Open MPI")
	}
	isolate := []string{"--net"}
	if os.Geteuid() != 0 {
		isolate = append(isolate, "--map-current-user", "--keep-caps")
	}
	if out, err := exec.Command(testprog.Tool(t, "unshare"), append(isolate, "true")...).CombinedOutput(); err != nil {
		testprog.Missing(t, "no network namespace: "+string(out))
	}
	path := strings.Join([]string{filepath.Dir(testprog.Hangwatch(t)), prefix + "/bin", os.Getenv("PATH"), "/usr/sbin"}, ":")
	// The job itself keeps no capability of the new namespace.
	script := `ip link set lo up && exec setpriv --ambient-caps=-all sh -c "$0" >output 2>&1`
	j := &realJob{t, exec.Command("unshare", append(isolate, "sh", "-c", script, command)...), make(chan struct{})}
	j.cmd.Dir = testprog.Dir(t)
	j.cmd.Env = []string{
		"PATH=" + path, "HOME=" + j.cmd.Dir, "TMPDIR=" + j.cmd.Dir, "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo",
		"OMPI_CC=gcc", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	}
	require.NoError(t, os.CopyFS(j.cmd.Dir, os.DirFS("testdata/jobs")))
	require.NoError(t, j.cmd.Start())
	go func() {
		_ = j.cmd.Wait()
		close(j.done)
	}()
	t.Cleanup(func() {
		j.cancel()
		if t.Failed() {
			t.Log(j.read("output"))
		}
	})
	return j
}

func (j *realJob) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(j.cmd.Dir, name))
	return string(text)
}

func (j *realJob) cancel() {
	_ = j.cmd.Process.Signal(syscall.SIGTERM)
	j.wait()
}

func (j *realJob) wait() {
	select {
	case <-j.done:
	case <-time.After(jobPatience):
		j.Fatal("the job did not end")
	}
}

func (j *realJob) report() *report.Report {
	r, err := report.ReadJSON(strings.NewReader(j.read("report.json")))
	require.NoError(j, err)
	return r
}

// hangsAs takes snapshots until the ranks stand as the table says, then cancels the job and returns its report.
func (j *realJob) hangsAs(table ...string) *report.Report {
	j.Helper()
	require.Eventually(j, func() bool { return strings.Contains(j.read("output"), "ready\n") }, jobPatience, 50*time.Millisecond)
	hangwatch := testprog.Hangwatch(j)
	require.EventuallyWithT(j, func(t *assert.CollectT) {
		out, _ := exec.Command(hangwatch, "attach", "--sample", "0", "--json", "-", strconv.Itoa(j.cmd.Process.Pid)).Output()
		r, err := report.ReadJSON(strings.NewReader(string(out)))
		require.NoError(t, err)
		assert.Equal(t, table, j.markedTable(r))
	}, testprog.Patience, 200*time.Millisecond)
	j.cancel()
	r := j.report()
	assert.Equal(j, table, j.markedTable(r))
	return r
}

// markedTable gives each row as its ranks, its call and the comment that ends its line.
func (j *realJob) markedTable(r *report.Report) (rows []string) {
	for _, set := range r.Ranks {
		mark := "nowhere"
		if set.Frame != nil {
			words := strings.Fields(strings.Split(j.read(filepath.Base(set.Frame.File)), "\n")[set.Frame.Line-1])
			mark = words[len(words)-1]
		}
		rows = append(rows, fmt.Sprint(set.Ranks, " ", set.Call, " at ", mark))
	}
	return rows
}

func TestTorchrunWithAStuckCheckpoint(t *testing.T) {
	j := startJob(t, "exec hangwatch --json report.json torchrun --nproc-per-node 4 --master-addr 127.0.0.1 train.py checkpoint")
	r := j.hangsAs("[0] save at checkpoint", "[1 2 3] barrier at end")
	assert.Equal(t, []int{0}, blamedRanks(r))
	text := r.Text()
	assert.Contains(t, r.Verdict.Summary, "save_checkpoint (train.py:")
	assert.NotRegexp(t, "PyEval|PyObject|pybind11", text)
	assert.Equal(t, 1, strings.Count(text, "PyTorchStreamWriter::"), "the culprit's stack is drawn once")
}

func TestTorchrunWithARankThatFails(t *testing.T) {
	for bug, want := range map[string]string{"raises": "rank 1 raised ValueError: no such shard in train", "crashes": "rank 1 died of SIGABRT"} {
		t.Run(bug, func(t *testing.T) {
			j := startJob(t, "exec hangwatch --json report.json torchrun --nproc-per-node 2 --master-addr 127.0.0.1 train.py "+bug)
			j.wait()
			r := j.report()
			assert.Contains(t, r.Verdict.Summary, want)
			assert.Contains(t, j.markedTable(r), "[1]  at "+bug)
		})
	}
}

func TestJobThatOnlyNeedsTimeHasNoOddRank(t *testing.T) {
	const mpiexec = "mpicc -O2 -g solver.c -o solver && exec hangwatch mpiexec --oversubscribe "
	for name, c := range map[string]struct{ command, still string }{
		"PyTorch":         {"exec hangwatch python train.py none 2", "finishing collectives"},
		"MPI collectives": {mpiexec + "-n 3 ./solver none", "finishing collectives"},
		"MPI messages":    {mpiexec + "-n 2 ./solver ring", "exchanging messages between all its ranks"},
	} {
		t.Run(name, func(t *testing.T) {
			j := startJob(t, c.command)
			require.Eventually(t, func() bool { return strings.Contains(j.read("output"), "ready\n") }, jobPatience, 50*time.Millisecond)
			hangwatch := testprog.Hangwatch(t)
			// On a crowded machine, no collective may end within one snapshot.
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				out, _ := exec.Command(hangwatch, "attach", "--json", "-", strconv.Itoa(j.cmd.Process.Pid)).Output()
				r, err := report.ReadJSON(strings.NewReader(string(out)))
				require.NoError(t, err)
				assert.Equal(t, "it was still "+c.still, r.Verdict.Summary)
				assert.False(t, slices.ContainsFunc(r.Ranks, func(set report.RankSet) bool { return set.Odd }))
			}, testprog.Patience, time.Millisecond)
		})
	}
}

// These ranks are forked, so that PyTorch is imported once, and have no rank in their environment.
func TestCommonDataParallelBugs(t *testing.T) {
	for bug, table := range map[string][]string{
		"only_first": {"[0] all_reduce at average", "[1 2 3] barrier at end"},
		"uneven":     {"[3] all_reduce at uneven", "[0 1 2] barrier at end"},
		"history":    {"[2] broadcast at history", "[0 1 3] all_reduce at history"},
		"receive":    {"[1] recv at receive", "[0 2 3] barrier at end"},
	} {
		t.Run(bug, func(t *testing.T) {
			r := startJob(t, "exec hangwatch --json report.json python train.py "+bug+" 4").hangsAs(table...)
			assert.Equal(t, r.Ranks[0].Ranks, blamedRanks(r))
			assert.Equal(t, report.Blocked, r.Verdict.Kind)
		})
	}
}

func TestOpenMPI(t *testing.T) {
	for bug, call := range map[string]string{"sleeps": "sleep", "leaves": "MPI_Finalize", "receives": "MPI_Recv"} {
		t.Run(bug, func(t *testing.T) {
			j := startJob(t, "mpicc -O2 -g solver.c -o solver && exec hangwatch --json report.json mpiexec --oversubscribe -n 3 ./solver "+bug)
			r := j.hangsAs("[1] "+call+" at "+bug, "[0 2] MPI_Allreduce at reduces")
			assert.Equal(t, []int{1}, blamedRanks(r))
			assert.Equal(t, report.Blocked, r.Verdict.Kind)
			assert.NotContains(t, r.Verdict.Summary, "busy")
			assert.Equal(t, report.RankInCollective, r.Ranks[1].State)
		})
	}
}
