package rank

import (
	"slices"
	"strings"
)

// Spread reports whether a job of size ranks has some of them on other machines.
func Spread(environ []string, size int) bool {
	// Ranks that meet on the loopback address are all here, unless torchrun has already met its peers on other machines.
	if launchers, _ := lookup(environ, "GROUP_WORLD_SIZE"); launchers < 2 && slices.ContainsFunc(environ, meetsOnLoopback) {
		return false
	}
	for _, name := range []string{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"} {
		if local, ok := lookup(environ, name); ok {
			return local < size
		}
	}
	nodes, _ := lookup(environ, "SLURM_NNODES")
	return nodes > 1
}

func meetsOnLoopback(entry string) bool {
	address, ok := strings.CutPrefix(entry, "MASTER_ADDR=")
	isLoopback := address == "localhost" || address == "::1" || strings.HasPrefix(address, "127.")
	return ok && isLoopback
}
