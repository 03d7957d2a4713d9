package rank

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInnermostLauncherGivesTheRank(t *testing.T) {
	for environ, want := range map[string][2]int{
		"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4":       {2, 4},
		"SLURM_PROCID=0 SLURM_NTASKS=1 PMI_RANK=3 PMI_SIZE=8": {3, 8},
		"SLURM_PROCID=1 SLURM_NTASKS=2 RANK=9 WORLD_SIZE=16":  {9, 16},
		"RANK=captain SLURM_PROCID=5":                         {5, 0},
	} {
		rank, size := Of(strings.Fields(environ))
		require.NotNil(t, rank, environ)
		assert.Equal(t, want, [2]int{*rank, size}, environ)
	}
	for _, environ := range []string{"", "RANKING=1", "LOCAL_RANK=1", "RANK=-1", "RANK=", "RANK=99999999999", "WORLD_SIZE=4", "SLURM_PROCID=0 SLURM_JOB_NODELIST=n1"} {
		rank, _ := Of(strings.Fields(environ))
		assert.Nil(t, rank, environ)
	}
}

func TestIsLauncher(t *testing.T) {
	for name, want := range map[string]bool{"mpiexec.hydra": true, "srun": true, "mpirun_test": false, "python3.12": false} {
		assert.Equal(t, want, IsLauncher(name), name)
	}
}

func TestSpread(t *testing.T) {
	for environ, want := range map[string]bool{
		"LOCAL_WORLD_SIZE=4": true, "LOCAL_WORLD_SIZE=8 SLURM_NNODES=2": false, "SLURM_NNODES=2": true, "": false,
		"LOCAL_WORLD_SIZE=4 MASTER_ADDR=127.0.0.1": false, "LOCAL_WORLD_SIZE=4 MASTER_ADDR=localhost GROUP_WORLD_SIZE=2": true,
	} {
		assert.Equal(t, want, Spread(strings.Fields(environ), 8), environ)
	}
}
