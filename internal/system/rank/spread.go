package rank

// Spread reports whether a job of size ranks has some of them on other machines.
func Spread(environ []string, size int) bool {
	for _, name := range []string{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"} {
		if local, ok := lookup(environ, name); ok {
			return local < size
		}
	}
	nodes, _ := lookup(environ, "SLURM_NNODES")
	return nodes > 1
}
