// Package usercode tells the user's own code from that of systems, runtimes and frameworks.
// It goes by where a file lies and by what installed it there; docs/stacks.md lists the rules.
package usercode

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/lang/gpustack"
	"github.com/hangwatch/hangwatch/report"
)

// A Process is what is known of the process whose frames are judged.
type Process struct {
	// Root holds its files. Without one, only paths and names are evidence.
	Root fs.FS
	// WorkDir is its working folder; it may be empty.
	WorkDir string
	// Mine lists folders whose code is the user's, whatever else is known of it.
	Mine []string
	// TypedProgram says that the user gave Python its program with -c or on standard input.
	TypedProgram bool
}

// A Judge marks the frames of one process. It remembers its answers, and is not safe for concurrent use.
type Judge struct {
	process Process
	disk    disk
	origins map[string]origin
	answers map[code]bool
	// goRoot is the folder of the sources of Go's standard library, once a frame has shown it.
	goRoot string
}

// A code is all of a frame that decides whose it is.
type code struct {
	module, file, function, language string
	hasLine                          bool
}

// New returns a judge of p's frames.
func New(p Process) *Judge {
	return &Judge{process: p, disk: disk{root: p.Root, workDir: p.WorkDir}, origins: map[string]origin{}, answers: map[code]bool{}}
}

// Mark sets User in each frame of a stack.
func (j *Judge) Mark(frames []report.Frame) {
	j.findGoRoot(frames)
	var last code
	var withLines []string // the user's modules that have line tables
	for i := range frames {
		f := &frames[i]
		c := code{f.Module, f.File, f.Function, f.Language, f.Line != 0}
		if i > 0 && c == last {
			f.User = frames[i-1].User
			continue
		}
		user, known := j.answers[c]
		if !known {
			user = j.isUsers(*f)
			j.answers[c] = user
		}
		f.User, last = user, c
		if user && c.hasLine && f.Language != "python" && !slices.Contains(withLines, f.Module) {
			withLines = append(withLines, f.Module)
		}
	}
	// In a module that has lines, code without them was linked in from a library.
	for i := range frames {
		if f := &frames[i]; f.User && f.Line == 0 && slices.Contains(withLines, f.Module) {
			f.User = false
		} else if f.User && gpustack.HostStub(frames, i) {
			f.User = false
		}
	}
	if j.process.TypedProgram && !slices.ContainsFunc(frames, isUsersPython) {
		for i := range frames {
			if f := &frames[i]; f.File == "<string>" || f.File == "<stdin>" {
				f.User = true
			}
		}
	}
}

func isUsersPython(f report.Frame) bool { return f.User && f.Language == "python" }

func (j *Judge) isUsers(f report.Frame) bool {
	switch {
	case f.Function == "" || isGenerated(f.File):
		return false
	case j.isMine(f.File):
		return true
	case f.Language == "python":
		return j.isUsersScript(f.File)
	case f.Language == "go":
		return j.isUsersGo(f)
	}
	return j.isUsersNative(f)
}

func (j *Judge) isMine(file string) bool {
	return slices.ContainsFunc(j.process.Mine, func(folder string) bool { return isUnder(file, folder) })
}

func (j *Judge) isUsersScript(file string) bool {
	// pip writes a command such as pytest or torchrun into a folder named bin.
	if path.Ext(file) == "" && path.Base(path.Dir(file)) == "bin" {
		return j.originOf(file) != packaged && j.disk.inWork(file)
	}
	if strings.Contains(file, "/pytest_hangwatch/") {
		return false
	}
	if origin, ok := j.pythonOrigin(file); ok {
		return origin != packaged
	}
	return !hasAnyPrefix(file, distributionFolders)
}

func (j *Judge) isUsersGo(f report.Frame) bool {
	inStandardLibrary := j.goRoot != "" && isUnder(f.File, j.goRoot)
	if j.goRoot == "" { // built with -trimpath
		end := strings.IndexAny(f.Function, "./")
		inStandardLibrary = end <= 0 || slices.Contains(goStandard, f.Function[:end])
	}
	switch {
	case inStandardLibrary, isGoDependency(f.File):
		return false
	case strings.HasSuffix(f.File, "_test.go"):
		return true
	}
	return !hasAnyPrefix(f.Function, runtimeFunctions)
}

// findGoRoot looks at the outermost frames, where every goroutine has the runtime's.
func (j *Judge) findGoRoot(frames []report.Frame) {
	if j.goRoot != "" {
		return
	}
	for _, f := range frames[max(0, len(frames)-4):] {
		if f.Language == "go" && strings.HasPrefix(f.Function, "runtime.") && strings.HasSuffix(path.Dir(f.File), "/src/runtime") {
			j.goRoot = path.Dir(path.Dir(f.File))
		}
	}
}

func (j *Judge) isUsersNative(f report.Frame) bool {
	// A library's templates and static archives end up in the user's own module.
	fromLibrary := isRuntimeFunction(f.Function, f.File) || containsAny(f.File, runtimeSources) || j.originOf(f.File) == packaged
	fromStaticLibc := f.Line == 0 && hasAnyPrefix(f.Function, libcFunctions)
	switch {
	case fromLibrary, fromStaticLibc:
		return false
	case j.isMine(f.Module):
		return true
	case hasAnyPrefix(path.Base(f.Module), runtimeModules), path.Base(f.Module) == "python", gpustack.Runtime(f):
		return false
	}
	switch j.originOf(f.Module) {
	case packaged: // "make install" puts the user's own build there too
		return path.IsAbs(f.File) && j.disk.inWork(f.File) && j.disk.exists(f.File)
	case installed:
		return f.Line != 0
	}
	return true
}

// Mark marks frames of which no process is at hand, by paths and names alone.
func Mark(frames []report.Frame) { New(Process{}).Mark(frames) }
