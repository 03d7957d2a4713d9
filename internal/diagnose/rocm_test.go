//go:build linux

package diagnose_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/internal/testprog/hangtest"
	"github.com/hangwatch/hangwatch/report"
)

func TestUnwindsThroughTheRealHIPRuntime(t *testing.T) {
	t.Parallel()
	testprog.Tool(t, "hipcc") // which brings the runtime
	program := testprog.Build(t, "testdata/rocm.c", "-U_FORTIFY_SOURCE", "-lamdhip64")
	for _, route := range []string{"ptrace", "shim", "proc"} {
		r := hangtest.Cancel(t, 1, []string{testprog.Hangwatch(t), "--json", "report.json", "--capture", route, program})
		t.Log("\n" + r.Text())
		assert.Equal(t, report.Spin, r.Verdict.Kind, "a spin in the runtime that is no wait")
		frames := r.Processes[0].Threads[0].Frames
		for _, want := range []string{"libhsa-runtime64", "libamdhip64", "hipGetDeviceCount", "count_devices", "main"} {
			assert.True(t, slices.ContainsFunc(frames, func(f report.Frame) bool { return f.Function == want || strings.Contains(f.Module, want) }), "%s by %s", want, route)
		}
	}
}
