// Leaves its arguments in std::cout and std::clog, then closes descriptor 3 and waits.
#include <unistd.h>

#include <iostream>

int main(int, char **argv) {
  std::ios::sync_with_stdio(SYNCED);
  std::cout << "already written" << std::endl << argv[1];
  if (!SYNCED) std::clog << argv[2];
  close(3);
  for (;;) pause();
}
