// Announces a test as GoogleTest would, and then spins if it has an argument, or else sleeps.
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) static void park(int spin) {
  dprintf(1, "[ RUN      ] Parked.Ready\n");
  for (volatile int busy = spin;;)
    if (!busy) pause();
}

int main(int argc, char **argv) { park(argc > 1 && argv[1][0]); }
