package watchdog

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// driver is a script that plays back the recorded dumps, as NVIDIA's driver would write them.
const driver = `dump() { zcat ../internal/gpu/cudadump/testdata/$1.core.gz >"${CUDA_COREDUMP_FILE%.*}.$$"; }; `

func TestGPUDumpNamesTheKernel(t *testing.T) {
	cfg := soon
	cfg.GPUDump = true
	cmd := shell(driver+`pipe=${CUDA_COREDUMP_PIPE%.*}.$$; mkfifo "$pipe"; exec 3<>"$pipe"
		"$0" & head -c 1 <&3; dump straggler; wait`, parked(t))
	kernels := hangOf(t, Run(t.Context(), cmd, cfg)).GPU.Kernels
	require.Len(t, kernels, 1)
	assert.Equal(t, "reduce_tiles<int>", kernels[0].Name)
}

func TestGPUFaultIsAnErrorThoughTheCommandSucceeds(t *testing.T) {
	assert.ErrorContains(t, Run(t.Context(), shell(driver+"dump gather"), Config{GPUDump: true}), "kernel gather faulted in fetch (scenes.cu:37)")
	assert.NoError(t, Run(t.Context(), shell("true"), Config{GPUDump: true}))
}
