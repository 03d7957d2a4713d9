// An MPI job whose rank 1 never reaches the barrier.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) static void dawdle(void) {
  dprintf(1, "[ RUN      ] Subject.Ready\n");
  for (;;) pause();
}

int main(int argc, char **argv) {
  int rank, word = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 1) dawdle();
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
