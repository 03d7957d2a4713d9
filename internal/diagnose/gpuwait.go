package diagnose

import (
	"fmt"

	"github.com/hangwatch/hangwatch/report"
)

// describeGPUWait is the finding for a trail that ends at a thread in a GPU runtime's wait.
func (g *graph) describeGPUWait(t *thread) finding {
	who := t.label()
	what := "the GPU"
	if t.gpu.Peers {
		what = "other ranks"
	}
	f := newFinding(report.GPUWait, report.Likely, fmt.Sprintf("%s waits for %s in %s", who, what, t.gpu.Call), t.gpu.Hint, t)
	if t.hasUser() {
		f.Summary += ", called from " + t.place()
	}
	f.Blame = report.BlameUnknown
	return f
}
