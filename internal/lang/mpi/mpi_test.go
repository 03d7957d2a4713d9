package mpi

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCollectivesUnderAllTheirNames(t *testing.T) {
	for function, want := range map[string]bool{
		"PMPI_Allreduce": true, "mpi_reduce_scatter_": true, "mpi_barrier_f08_": true, "ompi_bcast_f": true,
		"MPI_Iallreduce": false, "MPI_Reduce_local": false, "PMPI_Wtime": false, "MPI_Test": false, "my_MPI_Barrier": false,
	} {
		assert.Equal(t, want, IsCollective(Call(function)), function)
	}
}
