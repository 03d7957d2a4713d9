// Package mpi knows MPI's libraries and functions by their names.
package mpi

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// IsLibrary reports whether a file is one of Open MPI's, or of MPICH and its kin.
func IsLibrary(file string) bool { return strings.HasPrefix(path.Base(file), "libmpi") }

// symbol matches MPI's functions under their C, profiling and Fortran names, and Open MPI's own where it jumps to those.
var symbol = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:P?MPI_([A-Z][a-z_]+)|p?mpi_([a-z_]+?)(?:_f08)?_|ompi_([a-z_]+)_f|ompi_mpi_(init|finalize))(?:@.*)?$`)
})

// Call returns the standard's name for a function, such as "MPI_Allreduce", or "" if it is none of MPI's.
func Call(function string) string {
	if !strings.Contains(function, "MPI_") && !strings.Contains(function, "mpi_") {
		return ""
	}
	match := symbol().FindStringSubmatch(function)
	if match == nil {
		return ""
	}
	name := strings.ToLower(strings.Join(match[1:], ""))
	return "MPI_" + strings.ToUpper(name[:1]) + name[1:]
}

var collectives = []string{
	"MPI_Allgather", "MPI_Allgatherv", "MPI_Allreduce", "MPI_Alltoall", "MPI_Alltoallv", "MPI_Alltoallw", "MPI_Barrier", "MPI_Bcast",
	"MPI_Exscan", "MPI_Gather", "MPI_Gatherv", "MPI_Reduce", "MPI_Reduce_scatter", "MPI_Reduce_scatter_block", "MPI_Scan",
	"MPI_Scatter", "MPI_Scatterv",
}

// IsCollective reports whether a call, as [Call] names it, is a collective that blocks.
func IsCollective(call string) bool { return slices.Contains(collectives, call) }

var exchanges = []string{
	"MPI_Probe", "MPI_Recv", "MPI_Send", "MPI_Sendrecv", "MPI_Sendrecv_replace", "MPI_Ssend", "MPI_Wait", "MPI_Waitall", "MPI_Waitany", "MPI_Waitsome",
}

// IsExchange reports whether a call blocks until a message has gone or come. A test or a poll does not.
func IsExchange(call string) bool { return slices.Contains(exchanges, call) }
