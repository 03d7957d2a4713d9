package capture

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/internal/binary/symbolize"
	"github.com/hangwatch/hangwatch/internal/lang/usercode"
	"github.com/hangwatch/hangwatch/report"
)

// markStacks marks the user's frames in the described form of each of the targets' stacks.
func markStacks(targets []*target, stacks []symbolize.Stack, described [][]report.Frame) {
	bySpace := make(map[*module.Space]*target, len(targets))
	for _, t := range targets {
		bySpace[t.space] = t
	}
	for i, frames := range described {
		bySpace[stacks[i].Space].markUser(frames)
	}
}

func (t *target) markUser(frames []report.Frame) {
	if t.owners == nil {
		t.owners = usercode.New(t.codeEvidence())
	}
	t.owners.Mark(frames)
}

func (t *target) codeEvidence() usercode.Process {
	p := usercode.Process{Mine: slices.Clone(t.opts.Mine), TypedProgram: t.python != nil && t.runsTypedProgram()}
	// The kernel gives a module's real path, and Python the one by which it found a file.
	for _, folder := range t.opts.Mine {
		if resolved, err := filepath.EvalSymlinks(folder); err == nil && resolved != folder {
			p.Mine = append(p.Mine, resolved)
		}
	}
	if workDir, err := os.Readlink(t.dir + "/cwd"); err == nil {
		p.Root, p.WorkDir = os.DirFS(t.dir+"/root"), workDir
	} else { // the process is closed to us, or has gone
		p.Root = os.DirFS("/")
		p.WorkDir, _ = os.Getwd()
	}
	return p
}

// runsTypedProgram tells "python -c" and "python -" from the same when multiprocessing or execnet starts a worker so.
func (t *target) runsTypedProgram() bool {
	argv := t.process.Argv
	if len(argv) == 0 {
		return false
	}
	for i, word := range argv[1:] {
		if isFlag := strings.HasPrefix(word, "-"); !isFlag || word == "-m" {
			return false
		}
		if strings.HasSuffix(word, "c") && i+2 < len(argv) {
			program := argv[i+2]
			return !strings.HasPrefix(program, "from multiprocessing.") && !strings.Contains(program, "sys.stdin.readline()")
		}
		if word == "-" {
			break
		}
	}
	return true
}
