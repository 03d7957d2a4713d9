package watch

import (
	"context"
	"debug/elf"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hangwatch/hangwatch/internal/capture"
	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/internal/run/output"
	"github.com/hangwatch/hangwatch/internal/run/relay"
	"github.com/hangwatch/hangwatch/internal/system/procfile"
	"github.com/hangwatch/hangwatch/internal/system/rank"
	"github.com/hangwatch/hangwatch/report"
)

// A run is one command under watch.
type run struct {
	*observer
	cfg  Config
	host *Host // nil in a library

	environ  []string // the command's, without our additions
	child    *child
	ownGroup bool
	scanner  *output.Scanner
	relay    *relay.Relay

	crashes  []crashed
	oomKills int
	// cancelled is the signal that cancelled the job, if one has.
	cancelled unix.Signal
	// suspended is when SIGTSTP was passed on, until SIGCONT is.
	suspended time.Time
	// unsaid is text that stderr's reader has had no room for yet.
	unsaid string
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
	if r.scanner = output.NewScanner(r.start); tail != 0 {
		r.scanner.SetTail(tail)
	}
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
		// In a group of its own, the command outlasts a signal to ours until its stacks are
		// taken. With a terminal it stays in ours, where job control and reading work.
		if r.ownGroup = !mayUseTerminal(); r.ownGroup {
			attr.Setpgid = true
		} else {
			cmd.Env = shim.ShareTerminal(cmd.Env, unix.Getpgrp())
		}
	}
	r.preload(cmd, id)
	added, gaps := r.gpus.Arm(r.environ)
	cmd.Env, r.gaps = withVariables(cmd.Env, added), append(r.gaps, gaps...)

	if r.relay, err = relay.New(cmd.Stdout, cmd.Stderr, r.scanner, r.mustSeeTerminal(cmd)); err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = r.relay.Stdout, r.relay.Stderr
	r.oomKills = r.countOOMKills()
	if r.child, err = startChild(cmd); err != nil {
		r.relay.Abandon()
		// With a SysProcAttr, os.StartProcess blames the program for a missing folder.
		if _, noDir := os.Stat(cmd.Dir); cmd.Dir != "" && noDir != nil {
			return &os.PathError{Op: "chdir", Path: cmd.Dir, Err: errors.Unwrap(noDir)}
		}
		return err
	}
	r.tree.Root = r.child.pid()
	r.relay.Start()
	return nil
}

// mayUseTerminal is true for a job in a terminal's foreground, and for one that a shell may bring there.
func mayUseTerminal() bool {
	self, _ := procfile.ReadStat(os.Getpid())
	return self.TTY != 0 && (self.Foreground == unix.Getpgrp() || slices.ContainsFunc([]*os.File{os.Stdin, os.Stdout, os.Stderr}, relay.IsTerminal))
}

// mustSeeTerminal is false where a person may be typing and no flag needs the output.
func (r *run) mustSeeTerminal(cmd *exec.Cmd) bool {
	stdin, isFile := cmd.Stdin.(*os.File)
	return r.cfg.Idle != 0 || r.cfg.TestTimeout != 0 || r.cfg.GPU.Agent || r.cfg.RerunTraced ||
		os.Getenv("CI") != "" || !isFile || !relay.IsTerminal(stdin)
}

func (r *run) preload(cmd *exec.Cmd, id uint64) {
	// The loader would complain on a launcher's other machines, in a chroot and in a 32-bit program.
	if r.cfg.NoShim || rank.IsLauncher(filepath.Base(cmd.Path)) || cmd.SysProcAttr.Chroot != "" || is32Bit(cmd.Path) {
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
