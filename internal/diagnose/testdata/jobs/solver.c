// An MPI job with one bug. usage: mpiexec ... solver BUG
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile int loaded;

__attribute__((noipa)) static void load_input(void) {
  while (!loaded) sleep(100);  // sleeps
}

int main(int argc, char **argv) {
  int rank, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) fputs("ready\n", stderr);
  const char *bug = rank == 1 ? argv[1] : "";
  if (!strcmp(bug, "sleeps")) load_input();
  if (!strcmp(bug, "receives")) MPI_Recv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // receives
  if (strcmp(bug, "leaves")) MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);  // reduces
  MPI_Finalize();  // leaves
  return 0;
}
