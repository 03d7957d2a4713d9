//go:build linux

package gpuenv

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEnvHoldsNoSecret(t *testing.T) {
	assert.Equal(t, map[string]string{"RANK": "2", "HIP_VISIBLE_DEVICES": ""},
		Env([]string{"RANK=1", "RANK=2", "HIP_VISIBLE_DEVICES=", "NVIDIA_API_KEY=k", "NCCL_TOKEN=k", "WORLD_SIZE"}))
}

func TestTracingLeavesTheUsersChoices(t *testing.T) {
	add := TracingEnv([]string{"AMD_LOG_LEVEL=1", "NCCL_DEBUG="})
	assert.NotContains(t, add, "AMD_LOG_LEVEL")
	assert.NotContains(t, add, "NCCL_DEBUG")
	assert.Equal(t, "1", add["CUDA_LAUNCH_BLOCKING"])
}

func TestAgentEnv(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.CopyFS(root, fstest.MapFS{"opt/rocm-6.4.0/lib/" + agentFile: {}, "mine/lib/" + agentFile: {}}))
	for variable, want := range map[string]string{
		"HOME=/":                      root + "/opt/rocm-6.4.0/lib/" + agentFile,
		"ROCM_PATH=" + root + "/mine": root + "/mine/lib/" + agentFile,
		"LD_LIBRARY_PATH=/no:" + root + "/mine/lib": agentFile,
		"HSA_TOOLS_LIB=" + agentFile:                "",
	} {
		add, gap := agentEnv([]string{variable}, root)
		require.Nil(t, gap, variable)
		assert.Equal(t, want, add["HSA_TOOLS_LIB"], variable)
	}

	add, gap := agentEnv([]string{"HSA_TOOLS_LIB=tracer.so"}, root)
	assert.Empty(t, add)
	require.NotNil(t, gap)
	assert.Contains(t, gap.Reason, "tracer.so")

	add, gap = agentEnv(nil, t.TempDir())
	assert.Empty(t, add)
	require.NotNil(t, gap)
	assert.Equal(t, "debug_agent", gap.Source)
}
