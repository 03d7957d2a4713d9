package watch

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/run/group"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/internal/system/threads"
	"github.com/hangwatch/hangwatch/report"
)

// A run is one command under watch.
type run struct {
	*observer
	cfg  Config
	host *Host // nil in a library

	environ []string // the command's, without our additions
	child   *child
	insight insight
	scanner *output.Scanner
	relay   *relay.Relay

	crashes  []crashed
	oomKills int

	// group is the process group that was made for the command, or 0. witness is set if it shares ours.
	group   int
	witness *group.Witness
	// cancelled is the signal that cancelled the job, if one has; groupCancelled says that our whole group got it.
	cancelled      unix.Signal
	groupCancelled bool
	// suspended is when SIGTSTP was passed on, until SIGCONT is.
	suspended time.Time

	// finishing says that the watch is over. A cancel then sets hurriedAt; in a library it comes by lateCancel.
	finishing  bool
	hurriedAt  time.Time
	lateCancel <-chan struct{}
	// patientFrom is when the time that a stalled reader is given begins.
	patientFrom time.Time
	// allowCancel lets Cmd.Cancel go ahead.
	allowCancel func()
}

// Run runs cmd to its end or to a limit. The error is that of Cmd.Start if the
// report is nil, and else that of Cmd.Wait or of relaying the output.
func Run(ctx context.Context, cmd *exec.Cmd, cfg Config, host *Host) (*report.Report, error) {
	return runWithTail(ctx, cmd, cfg, host, 0)
}

func runWithTail(ctx context.Context, cmd *exec.Cmd, cfg Config, host *Host, tail int) (*report.Report, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	r := &run{observer: newObserver(cfg.Evidence), cfg: cfg, host: host, environ: cmd.Environ()}
	defer r.close()
	defer func() { r.witness.Close() }()
	if r.scanner = output.NewScanner(r.start); tail != 0 {
		r.scanner.SetTail(tail)
	}
	r.scanner.SetProgress(cfg.Progress)
	r.allowCancel = putOffCancel(ctx, cmd)
	defer r.allowCancel()
	if err := r.launch(cmd); err != nil {
		return nil, err
	}
	return r.finish(ctx, r.watch(ctx))
}

// putOffCancel keeps a command that exec.CommandContext has tied to the run's
// own context from being killed before its stacks are taken.
func putOffCancel(ctx context.Context, cmd *exec.Cmd) (allow func()) {
	allowed, allow := context.WithCancel(context.Background())
	if cancel := cmd.Cancel; cancel != nil {
		cmd.Cancel = func() error {
			if ctx.Err() != nil {
				<-allowed.Done()
			}
			return cancel()
		}
	}
	return allow
}

// launch starts cmd, and leaves its fields as they were.
func (r *run) launch(cmd *exec.Cmd) (err error) {
	defer func(stdout, stderr io.Writer, env []string, attr *unix.SysProcAttr) {
		cmd.Stdout, cmd.Stderr, cmd.Env, cmd.SysProcAttr = stdout, stderr, env, attr
	}(cmd.Stdout, cmd.Stderr, cmd.Env, cmd.SysProcAttr)

	attr := unix.SysProcAttr{}
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	if attr.Pdeathsig == 0 {
		attr.Pdeathsig = unix.SIGKILL
	}
	id, marker := shim.NewID(), ""
	cmd.Env, marker = shim.Mark(r.environ, id)
	cmd.SysProcAttr = &attr
	if r.host != nil && unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == nil {
		r.tree.Adopter = os.Getpid()
	} else {
		r.tree.Marker = marker
	}
	if r.host != nil {
		var started func()
		cmd.Env, started = r.chooseGroup(&attr, cmd.Env)
		defer started()
	}
	r.preload(cmd, id)
	added, gaps := r.gpus.Arm(r.environ)
	cmd.Env, r.gaps = withVariables(cmd.Env, added), append(r.gaps, gaps...)

	var writes writeMonitor
	r.relay, err = relay.New(cmd.Stdout, cmd.Stderr, r.scanner, relay.Options{
		SeeTerminal: r.mustSeeTerminal(cmd), KeepStderr: r.host != nil, StdoutClosed: r.stdoutClosed, Activity: writes.activity,
	})
	if err != nil {
		return err
	}
	r.outputs, r.progress = identifyOutputs(r.relay.Stdout, r.relay.Stderr), r.cfg.Progress
	cmd.Stdout, cmd.Stderr = r.relay.Stdout, r.relay.Stderr
	threads.Reserve(r.host != nil)
	if r.host != nil && r.host.Subscribed != nil {
		<-r.host.Subscribed
	}
	if r.child, err = startChild(cmd); err != nil {
		r.relay.Abandon()
		// With a SysProcAttr, os.StartProcess blames the program for a missing folder.
		if _, noDir := os.Stat(cmd.Dir); cmd.Dir != "" && noDir != nil {
			return &os.PathError{Op: "chdir", Path: cmd.Dir, Err: errors.Unwrap(noDir)}
		}
		return err
	}
	r.tree.Root = r.child.pid()
	r.oomKills = r.countOOMKills()
	writes.watch(r.tree)
	r.relay.Start()
	if r.host != nil {
		r.cfg.Heartbeat = cmp.Or(r.cfg.Heartbeat, r.host.Heartbeat)
	}
	if r.host != nil && r.host.Started != nil {
		r.host.Started(r.tree.Root)
	}
	return nil
}

// stdoutClosed passes on the end of stdout while the command runs. At its exit
// the end comes with ours, so that the reader finds the report's files written.
func (r *run) stdoutClosed() {
	if r.host == nil || r.host.CloseStdout == nil {
		return
	}
	select {
	case <-r.child.exited:
	case <-time.After(shortWindow):
		r.host.CloseStdout()
	}
}

// mustSeeTerminal is false where a person may be typing and no flag needs the output.
func (r *run) mustSeeTerminal(cmd *exec.Cmd) bool {
	c := &r.cfg
	needsOutput := c.Idle != 0 || c.TestTimeout != 0 || c.Progress != nil || c.Heartbeat != 0 || c.GPU.Agent || c.RerunTraced
	stdin, isFile := cmd.Stdin.(*os.File)
	isInteractive := isFile && relay.IsTerminal(stdin) && os.Getenv("CI") == ""
	return needsOutput || !isInteractive
}

func (r *run) preload(cmd *exec.Cmd, id uint64) {
	// The loader would complain on a launcher's other machines, in a chroot and in a 32-bit program.
	loaderWouldComplain := rank.IsLauncher(filepath.Base(cmd.Path)) || cmd.SysProcAttr.Chroot != "" || is32Bit(cmd.Path)
	if r.cfg.NoShim || loaderWouldComplain || procfile.Foreign() {
		return
	}
	path, err := shim.Install()
	if err == nil {
		r.shim, err = shim.Listen(id)
	}
	if err != nil {
		r.gaps = append(r.gaps, report.Gap{Source: "shim", Reason: err.Error(), Remedy: capture.ShimRemedy})
		return
	}
	cmd.Env = shim.Preload(cmd.Env, path)
}

func is32Bit(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var ident [elf.EI_CLASS + 1]byte
	_, _ = unix.Pread(fd, ident[:], 0)
	return string(ident[:elf.EI_CLASS]) == elf.ELFMAG && elf.Class(ident[elf.EI_CLASS]) == elf.ELFCLASS32
}

func withVariables(environ []string, added map[string]string) []string {
	environ = environ[:len(environ):len(environ)]
	for name, value := range added {
		environ = append(environ, name+"="+value)
	}
	return environ
}
