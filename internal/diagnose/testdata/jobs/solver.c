// An MPI job with one bug. usage: mpiexec ... solver BUG
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile int loaded;

__attribute__((noipa)) static void load_input(void) {
  while (!loaded) sleep(100);  // sleeps
}

__attribute__((noipa)) static void pass_around(int rank, int size) {
  for (long step = 0;; step++) MPI_Sendrecv_replace(&step, 1, MPI_LONG, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
  int rank, sum = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) fputs("ready\n", stderr);
  for (long step = 0; !strcmp(argv[1], "none"); step++) MPI_Allreduce(MPI_IN_PLACE, &step, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
  if (!strcmp(argv[1], "ring")) pass_around(rank, 2);
  const char *bug = rank == 1 ? argv[1] : "";
  if (!strcmp(bug, "sleeps")) load_input();
  if (!strcmp(bug, "receives")) MPI_Recv(&sum, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // receives
  if (strcmp(bug, "leaves")) MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);  // reduces
  MPI_Finalize();  // leaves
  return 0;
}
