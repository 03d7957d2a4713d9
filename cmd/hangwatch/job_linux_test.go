package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/procpoll"
	"github.com/hangwatch/hangwatch/report"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait
	testprog.Main(m)
}

// ready is what testdata/subject.c prints once it misbehaves.
const ready = "[ RUN      ] Subject.Ready"

// prelude starts every script. $SOON is a limit that counts from the word
// "ready", so it cannot pass before the command has got that far.
const prelude = `SOON='--test-timeout 200ms'
ready() { echo '` + ready + `'; }
await() { until test -e "$1"; do sleep 0.01; done; }
export -f ready await
`

// A job is a bash script that runs in a folder and a session of its own. It has
// hangwatch and subject on its PATH, and its output goes to files.
type job struct {
	*testing.T
	dir  string
	cmd  *exec.Cmd
	done chan struct{}
}

func newJob(t *testing.T, script string, env ...string) *job {
	t.Helper()
	j := &job{T: t, dir: testprog.Dir(t), done: make(chan struct{})}
	testprog.Shared(t, "testdata/subject.c")
	// A signal that the tests were started with ignored would stay so.
	j.cmd = exec.Command("env", "--default-signal", testprog.Tool(t, "bash"), "--norc", "-c", prelude+script)
	j.cmd.Dir, j.cmd.SysProcAttr = j.dir, &unix.SysProcAttr{Setsid: true}
	path := filepath.Dir(testprog.Hangwatch(t)) + ":" + os.Getenv("PATH")
	j.cmd.Env = append([]string{"PATH=" + path, "TERM=xterm", "LC_ALL=C", j.marker()}, env...)
	create := func(name string) *os.File {
		file, err := os.OpenFile(j.path(name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		require.NoError(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	j.cmd.Stdout, j.cmd.Stderr = create("stdout"), create("stderr")
	return j
}

func (j *job) start() *job {
	j.Helper()
	require.NoError(j, j.cmd.Start())
	go func() {
		_ = j.cmd.Wait()
		close(j.done)
	}()
	j.Cleanup(func() {
		_ = j.cmd.Process.Kill()
		for _, p := range j.living() {
			_ = unix.Kill(p.PID, unix.SIGKILL)
		}
		if j.Failed() {
			j.Logf("stdout:\n%.3000s\nstderr:\n%.5000s", j.read("stdout"), j.read("stderr"))
		}
	})
	return j
}

func start(t *testing.T, script string, env ...string) *job {
	t.Helper()
	return newJob(t, script, env...).start()
}

// finish runs a script that must end with the status.
func finish(t *testing.T, status int, script string, env ...string) *job {
	t.Helper()
	return start(t, script, env...).ends(status)
}

// ends waits for the job, which must have that status as a shell would show it.
func (j *job) ends(want int) *job {
	j.Helper()
	select {
	case <-j.done:
	case <-time.After(testprog.Patience):
		j.Fatal("the job did not end")
	}
	status := j.cmd.ProcessState.ExitCode()
	if signal := j.killedBy(); signal > 0 {
		status = 128 + int(signal)
	}
	require.Equal(j, want, status, "exit status")
	return j
}

func (j *job) killedBy() unix.Signal {
	return j.cmd.ProcessState.Sys().(interface{ Signal() unix.Signal }).Signal()
}

func (j *job) pid() int                { return j.cmd.Process.Pid }
func (j *job) marker() string          { return "TEST_JOB=" + j.dir + "/" }
func (j *job) path(name string) string { return filepath.Join(j.dir, name) }

func (j *job) read(name string) string {
	text, _ := os.ReadFile(j.path(name))
	return string(text)
}

func (j *job) has(name string) bool {
	_, err := os.Stat(j.path(name))
	return err == nil
}

func (j *job) write(name, text string) *job {
	j.Helper()
	require.NoError(j, os.WriteFile(j.path(name), []byte(text), 0o777))
	return j
}

// await returns once the file holds the text.
func (j *job) await(name, text string) *job {
	j.Helper()
	testprog.Until(j, name+" has "+text, func() bool { return strings.Contains(j.read(name), text) })
	return j
}

func (j *job) signal(signal unix.Signal) *job {
	j.Helper()
	require.NoError(j, j.cmd.Process.Signal(signal))
	return j
}

// insist sends the signal again and again, until the job has ended.
func (j *job) insist(signal unix.Signal) *job {
	j.Helper()
	testprog.Until(j, "the job has ended", func() bool { return j.cmd.Process.Signal(signal) != nil })
	return j
}

// living returns the job's processes, wherever they have gone.
func (j *job) living() []procpoll.Process {
	sample := procpoll.Tree{Marker: j.marker()}.List(nil)
	return slices.DeleteFunc(sample.Processes, func(p procpoll.Process) bool { return p.Zombie })
}

func (j *job) pidOf(name string) int {
	j.Helper()
	living := j.living()
	i := slices.IndexFunc(living, func(p procpoll.Process) bool { return p.Name == name })
	require.GreaterOrEqual(j, i, 0, "no process is named %s", name)
	return living[i].PID
}

func (j *job) awaitState(pid int, state byte) {
	j.Helper()
	testprog.Until(j, "the state is "+string(state), func() bool {
		stat, _ := procfile.ReadStat(pid)
		return stat.State == state
	})
}

func (j *job) report(name string) *report.Report {
	j.Helper()
	return parse(j, j.read(name))
}

func parse(t testing.TB, text string) *report.Report {
	t.Helper()
	r, err := report.ReadJSON(strings.NewReader(text))
	require.NoError(t, err)
	return r
}

func (j *job) headline() string {
	line, _, _ := strings.Cut(j.read("stderr"), "\n")
	return line
}

// functions lists the function of every frame.
func functions(r *report.Report) (names []string) {
	for _, p := range r.Processes {
		for _, t := range p.Threads {
			for _, f := range t.Frames {
				names = append(names, f.Function)
			}
		}
	}
	return names
}

func gapSources(r *report.Report) (sources []string) {
	for _, gap := range r.Gaps {
		sources = append(sources, gap.Source)
	}
	return sources
}

// unshare returns the words that run a command in new namespaces.
func unshare(t *testing.T, flags string) string {
	t.Helper()
	if os.Getuid() != 0 {
		flags += " --user --map-root-user"
	}
	words := testprog.Tool(t, "unshare") + " " + flags + " "
	if out, err := exec.Command("sh", "-c", words+"true").CombinedOutput(); err != nil {
		testprog.Missing(t, "no namespace can be made: "+string(out))
	}
	return words
}

// cases runs a parallel subtest for each entry.
func cases[T any](t *testing.T, table map[string]T, test func(*testing.T, T)) {
	t.Helper()
	t.Parallel()
	for name, entry := range table {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, entry)
		})
	}
}
