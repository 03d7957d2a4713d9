package doctor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hangwatch/hangwatch/report"
)

func TestDebuggerIsFoundWhereARunFindsIt(t *testing.T) {
	home := t.TempDir()
	path := filepath.Join(home, "bin", "cuda-gdb")
	require.NoError(t, os.Mkdir(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, nil, 0o755))
	t.Setenv("PATH", home)
	t.Setenv("CUDA_HOME", home)

	want := report.Check{Name: "cuda-gdb", OK: true, Detail: "installed at " + path + ", for --gpu-debugger"}
	assert.Equal(t, []report.Check{want}, gpuTools([]report.Device{{Vendor: "NVIDIA"}}))
}
