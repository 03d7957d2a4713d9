package pytestwatch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/testprog"
)

// python has pytest, xdist and pytest-timeout. The variable is for trying other versions of them.
var python = cmp.Or(os.Getenv("HANGWATCH_TEST_PYTEST"), "/usr/bin/python3")

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait
	var err error
	if bytecode, err = os.MkdirTemp("", "pytestwatch"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(bytecode)
	testprog.Main(m)
}

// bytecode is where Python keeps what it compiles, so that none of it lands in the checkout.
var bytecode string

// hasPytest also fills that folder, which the first sessions would otherwise do all at once.
var hasPytest = sync.OnceValue(func() bool {
	cmd := exec.Command(python, "-c", "import pytest, xdist, pytest_timeout")
	cmd.Env = []string{"PYTHONPYCACHEPREFIX=" + bytecode}
	return cmd.Run() == nil
})

// A session is one run of pytest, in a folder of its own, on testdata/cases.py.
type session struct {
	t   *testing.T
	dir string
	cmd *exec.Cmd
}

// newSession makes the test parallel. cases names the Python tests to run, in order.
func newSession(t *testing.T, cases string, args ...string) *session {
	t.Helper()
	t.Parallel()
	if !hasPytest() {
		testprog.Missing(t, python+" lacks pytest, pytest-xdist or pytest-timeout")
	}
	hangwatch := testprog.Hangwatch(t)
	doorbell, library := testprog.Shared(t, "testdata/doorbell.c"), testprog.Shared(t, "testdata/doorbell.c", "-shared", "-fPIC")
	s := &session{t: t, dir: t.TempDir()}
	source, err := os.ReadFile("testdata/cases.py")
	require.NoError(t, err)
	s.write("cases.py", string(source))
	plugin, err := filepath.Abs("../../../python")
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(context.Background(), 3*testprog.Patience)
	t.Cleanup(cancel)
	args = append([]string{"-m", "pytest", "-p", "pytest_hangwatch", "--junitxml=junit.xml"}, args...)
	for name := range strings.FieldsSeq(cases) {
		args = append(args, "cases.py::"+name)
	}
	s.cmd = exec.CommandContext(ctx, python, args...)
	s.cmd.Dir, s.cmd.SysProcAttr, s.cmd.WaitDelay = s.dir, &syscall.SysProcAttr{Setsid: true}, testprog.Patience
	s.cmd.Env = []string{
		"PATH=/usr/bin:/bin", "TMPDIR=" + s.dir, "PYTHONPATH=" + plugin, "PYTHONPYCACHEPREFIX=" + bytecode,
		"HANGWATCH_BIN=" + hangwatch, "DOORBELL=" + doorbell, "DOORBELL_LIBRARY=" + library,
	}
	return s
}

// withPlugins runs the session under pytest 9, with pytest-forked and pytest-rerunfailures.
func (s *session) withPlugins() *session {
	interpreter := os.Getenv("HANGWATCH_TEST_PYTEST9")
	if interpreter == "" {
		testprog.Missing(s.t, "HANGWATCH_TEST_PYTEST9 names no Python with pytest 9, pytest-forked, -rerunfailures and -timeout")
	}
	s.cmd.Path, s.cmd.Args[0] = interpreter, interpreter
	return s
}

func (s *session) write(name, text string) {
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
}

func (s *session) setenv(entries ...string) *session {
	s.cmd.Env = append(s.cmd.Env, entries...)
	return s
}

type result struct {
	status         int
	stdout, stderr string
	// failures has the text of each case that junit.xml fails, and passed the names of the rest.
	failures map[string]string
	passed   []string
	// cases has the XML inside each case, and seconds its time.
	cases   map[string]string
	seconds map[string]float64
	// total is the session's time in junit.xml.
	total float64
}

// run also checks that nothing of the session outlives it.
func (s *session) run() result {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	if s.cmd.Stdout == nil {
		s.cmd.Stdout = &stdout
	}
	s.cmd.Stderr = &stderr
	err := s.cmd.Run()
	require.NotErrorIs(s.t, err, exec.ErrWaitDelay, "something holds pytest's output open")
	require.NotNil(s.t, s.cmd.ProcessState, err)
	r := result{status: s.cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String(), failures: map[string]string{}}
	r.cases, r.seconds = map[string]string{}, map[string]float64{}
	s.t.Logf("status %d\n%s%s", r.status, r.stdout, r.stderr)
	testprog.Until(s.t, "the session's processes have gone", func() bool { return !s.hasProcesses() })

	var junit struct {
		Suite struct {
			Seconds float64 `xml:"time,attr"`
			Cases   []struct {
				Name     string   `xml:"name,attr"`
				Seconds  float64  `xml:"time,attr"`
				Inner    string   `xml:",innerxml"`
				Failures []string `xml:"failure"`
				Errors   []string `xml:"error"`
			} `xml:"testcase"`
		} `xml:"testsuite"`
	}
	if text, err := os.ReadFile(filepath.Join(s.dir, "junit.xml")); err == nil {
		require.NoError(s.t, xml.Unmarshal(text, &junit))
	}
	r.total = junit.Suite.Seconds
	for _, c := range junit.Suite.Cases {
		r.cases[c.Name], r.seconds[c.Name] = c.Inner, c.Seconds
		if texts := append(c.Failures, c.Errors...); len(texts) > 0 {
			r.failures[c.Name] += strings.Join(texts, "\n")
		} else {
			r.passed = append(r.passed, c.Name)
		}
	}
	return r
}

func (s *session) hasProcesses() bool {
	pids, _ := procfile.Numbers("/proc", procfile.MaxPID)
	return slices.ContainsFunc(pids, func(pid int) bool {
		dir, _ := os.Readlink(procfile.Dir(pid) + "/cwd")
		return dir == s.dir
	})
}

// A typist stands at pdb's prompt, and answers each only after a test's limit has passed.
type typist struct {
	screen   []byte
	keyboard *os.File
	answered int
}

func (p *typist) Write(text []byte) (int, error) {
	p.screen = append(p.screen, text...)
	for ; p.answered < bytes.Count(p.screen, []byte("(Pdb) ")); p.answered++ {
		time.AfterFunc(2*time.Second, func() { _, _ = p.keyboard.WriteString("continue\n") })
	}
	return len(text), nil
}
