package symbolize

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/internal/binary/module"
	"github.com/hangwatch/hangwatch/report"
)

// Gaps returns what could not be read so far. A library that is merely stripped is not a gap.
func (s *Symbolizer) Gaps() []report.Gap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(slices.Values(s.gaps), func(a, b report.Gap) int { return cmp.Compare(a.Reason, b.Reason) })
}

func (s *Symbolizer) addGap(g report.Gap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.gaps, g) {
		s.gaps = append(s.gaps, g)
	}
}

func gap(remedy, format string, args ...any) report.Gap {
	return report.Gap{Source: "symbols", Reason: fmt.Sprintf(format, args...), Remedy: remedy}
}

func damageGap(path string, err error) report.Gap {
	return gap("rebuild or reinstall it, and do not overwrite it while it runs", "%s is damaged: %v", path, err)
}

func debugFileGap(path string, err error) report.Gap {
	return gap("install the debug files from the same build", "the debug file of %s cannot be used: %v", path, err)
}

func lateGap(path string) report.Gap {
	return gap("pass the frames' offsets to addr2line -Cfi -e "+shellWord(path)+", or build it with less debug information (-g1)",
		"there was no time to finish reading %s, so its frames may lack names or lines", path)
}

func shellWord(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// explainUnopened accounts for a mapping whose file could not be had.
func (s *Symbolizer) explainUnopened(m module.Mapping, err error) {
	// The kernel shows shared memory, where a JIT may keep its code, as deleted files.
	shared := strings.HasPrefix(m.Path, "/memfd:") || strings.HasPrefix(m.Path, "/dev/") || strings.HasPrefix(m.Path, "/SYSV")
	switch {
	case shared, errors.Is(err, module.ErrNoModule), errors.Is(err, module.ErrNotELF):
	case m.Deleted:
		s.addGap(gap("leave it in place until the program ends, or give hangwatch CAP_CHECKPOINT_RESTORE",
			"%s was deleted or replaced after it was loaded", m.Path))
	case errors.Is(err, module.ErrWrongFile), errors.Is(err, fs.ErrNotExist):
		s.addGap(gap("put the build that the program ran at that path", "%s: %v", m.Path, withoutPath(err)))
	case errors.Is(err, fs.ErrPermission):
		s.addGap(gap("make it readable for the user that runs hangwatch", "%s: %v", m.Path, withoutPath(err)))
	default:
		s.addGap(gap("check that the file can be read, and is whole", "%s: %v", m.Path, withoutPath(err)))
	}
}

func withoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}

// explainNames accounts for what a module's symbol tables lack.
func (s *Symbolizer) explainNames(m *module.Module, calls [][]report.Frame) {
	unnamed := slices.ContainsFunc(calls, func(c []report.Frame) bool { return c[0].Function == "" })
	switch {
	case m.Unopened != nil:
		s.explainUnopened(m.Mapping, m.Unopened)
	case m.File.Damage != nil:
		s.addGap(damageGap(m.Path, m.File.Damage))
	case unnamed && m.IsGo() && !m.File.HasSymtab():
		s.addGap(gap("run go test with -ldflags=-s=false, or build the test with go test -c",
			"%s was stripped, as go test and go run do, so its C functions have no names", m.Path))
	}
}
