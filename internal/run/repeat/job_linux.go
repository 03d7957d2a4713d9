package repeat

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/run/relay"
)

// A job is one run, in a hangwatch process of its own.
type job struct {
	number int
	cmd    *exec.Cmd
	json   *os.File
	// spools is empty when the run writes straight to our stdout and stderr.
	spools []*spool
}

func start(number int, opts Options) (*job, error) {
	// The report needs no room on a disk, no name that could be left behind, and no descriptor in the test.
	fd, err := unix.MemfdCreate("hangwatch-report", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	j := &job{number: number, json: os.NewFile(uintptr(fd), "report")}
	self, err := os.Readlink("/proc/self") // our pid as this /proc knows it
	if err != nil {
		return nil, fmt.Errorf("--repeat needs /proc: %w", err)
	}
	j.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: opts.Argv(fmt.Sprintf("/proc/%s/fd/%d", self, fd)),
		Env:         append(os.Environ(), "HANGWATCH_RUN="+strconv.Itoa(number)),
		SysProcAttr: &unix.SysProcAttr{Pdeathsig: unix.SIGTERM},
	}
	if opts.Jobs == 1 {
		j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		return j, j.cmd.Start()
	}
	outputs := []*os.File{os.Stdout, os.Stderr}
	if relay.Same(os.Stdout, os.Stderr) {
		outputs = outputs[:1]
	}
	var ends []io.Writer
	for _, to := range outputs {
		held, end, err := newSpool(to)
		if err != nil {
			return nil, err
		}
		defer end.Close()
		j.spools, ends = append(j.spools, held), append(ends, end)
	}
	j.cmd.Stdout, j.cmd.Stderr = ends[0], ends[len(ends)-1]
	return j, j.cmd.Start()
}

// wait returns when the run has ended, and its spools hold all that it wrote.
func (j *job) wait() {
	_ = j.cmd.Wait()
	for _, held := range j.spools {
		held.settle()
	}
}
