package gpu_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/internal/testprog"
	"github.com/hangwatch/hangwatch/report"
)

// NVIDIA's driver does not start without a GPU, so these run on a stand-in for its library.
func TestWaitsInCUDA(t *testing.T) {
	built := testprog.Build(t, "testdata/cuda_standin.c", "-s", "-shared", "-fPIC")
	library := filepath.Join(filepath.Dir(built), "libcuda.so.1")
	require.NoError(t, os.Rename(built, library))
	program := testprog.Build(t, "testdata/cuda_scenes.cpp", library)
	for _, c := range []struct {
		scene, sample string
		kind          report.Kind
		says          string
	}{
		{"short_kernels", "500ms", report.Slow, "keeps returning"},
		{"long_kernels", "1500ms", report.Slow, "keeps returning"},
		{"stall", "500ms", report.GPUWait, "in cuCtxSynchronize, called from stall_beside_a_counter"},
		{"query", "500ms", report.GPUWait, "cuStreamQuery"},
		{"no_query", "500ms", report.Spin, "poll_a_file"},
		{"inner_nap", "500ms", report.Spin, "await_a_file"},
		{"inner_spin", "500ms", report.Spin, "stall_inside_a_poll"},
		{"full", "500ms", report.GPUWait, "in cuLaunchKernel, called from fill_the_queue"},
		{"callback", "500ms", report.Deadlock, "the host callback in record_result"},
	} {
		t.Run(c.scene, func(t *testing.T) {
			t.Parallel()
			r := attachWhenReady(t, nil, c.sample, program, c.scene)
			assert.Equal(t, c.kind, r.Verdict.Kind)
			assert.Contains(t, r.Verdict.Summary, c.says)
			assert.NotEqual(t, report.BlameMachine, r.Verdict.Blame)
		})
	}
}
