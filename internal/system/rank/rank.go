// Package rank reads a process's place in a parallel job from its environment.
package rank

import (
	"slices"
	"strconv"
	"strings"
)

// Innermost launchers come first: they nest, and everything under a Slurm
// batch script inherits SLURM_PROCID=0.
var launchers = [...]struct{ rank, size string }{
	{"RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_SIZE"},
	{"PMI_ID", "PMI_SIZE"},
	{"PMIX_RANK", "SLURM_NTASKS"},
	{"SLURM_PROCID", "SLURM_NTASKS"},
}

// Of returns the rank, or nil, and the number of ranks, or 0 if that is not announced.
func Of(environ []string) (rank *int, size int) {
	for _, l := range launchers {
		n, ok := lookup(environ, l.rank)
		isBatchDefault := ok && l.rank == "SLURM_PROCID" && n == 0 && inBatchScript(environ)
		if ok && !isBatchDefault {
			size, _ = lookup(environ, l.size)
			return &n, size
		}
	}
	return nil, 0
}

// inBatchScript reports whether Slurm has allocated machines, but srun has not started this process.
func inBatchScript(environ []string) bool {
	_, inStep := lookup(environ, "SLURM_STEP_ID")
	return !inStep && slices.ContainsFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, "SLURM_JOB_NODELIST=") })
}

func lookup(environ []string, name string) (int, bool) {
	for _, entry := range environ {
		if rest, ok := strings.CutPrefix(entry, name); ok && strings.HasPrefix(rest, "=") {
			n, err := strconv.ParseUint(rest[1:], 10, 24)
			return int(n), err == nil
		}
	}
	return 0, false
}

// IsLauncher reports whether a program of that name starts processes on other
// machines, or only passes their output on.
func IsLauncher(name string) bool {
	name, _, _ = strings.Cut(name, ".") // mpiexec.hydra, mpirun.openmpi
	switch name {
	case "mpiexec", "mpirun", "orterun", "prterun", "oshrun", "srun", "sbatch", "salloc", "aprun", "jsrun", "flux",
		"hydra_pmi_proxy", "orted", "prted":
		return true
	}
	return false
}
