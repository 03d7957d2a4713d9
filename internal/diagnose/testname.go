package diagnose

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/hangwatch/hangwatch/report"
)

// runningTest names the test from the stacks: a culprit's, else one that waits for it, else that of a process's lead thread.
func (g *graph) runningTest(culprits, trail []*thread) string {
	const most = 64
	candidates := slices.Clone(culprits[:min(len(culprits), most)])
	if len(culprits) > 0 {
		for _, t := range slices.Backward(trail[:min(len(trail), most)]) {
			candidates = append(candidates, t)
		}
		for p := culprits[0].process; p != nil; p = p.parent {
			candidates = append(candidates, p.lead)
		}
	}
	for _, p := range g.processes[:min(len(g.processes), most)] {
		candidates = append(candidates, p.lead)
	}
	for _, t := range candidates {
		if t != nil {
			if name := cmp.Or(t.Test, testOnStack(t.Frames)); name != "" {
				return name
			}
		}
	}
	return ""
}

func testOnStack(frames []report.Frame) string {
	underPytest := false
	for i, f := range slices.Backward(frames) {
		switch {
		case f.Function == "testing.tRunner" && i > 0:
			// pkg/path.TestName, or pkg/path.TestName.func1 for a subtest.
			for _, part := range strings.Split(path.Base(frames[i-1].Function), ".")[1:] {
				if strings.HasPrefix(part, "Test") || strings.HasPrefix(part, "Fuzz") {
					return part
				}
			}
		case strings.HasSuffix(f.Function, "::TestBody"):
			// TEST(Suite, Name) defines Suite_Name_Test, and forbids underscores in Suite.
			class, _, _ := strings.Cut(strings.TrimSuffix(f.Function, "::TestBody"), "<")
			if class, ok := strings.CutSuffix(class[strings.LastIndex(class, ":")+1:], "_Test"); ok {
				return strings.Replace(class, "_", ".", 1)
			}
		case f.Language != "python":
		case f.Function == "pytest_pyfunc_call" || f.Function == "pytest_runtest_call":
			underPytest = true
		case underPytest && strings.HasPrefix(f.Function[strings.LastIndex(f.Function, ".")+1:], "test"):
			return path.Base(f.File) + "::" + strings.ReplaceAll(f.Function, ".", "::")
		}
	}
	return ""
}
