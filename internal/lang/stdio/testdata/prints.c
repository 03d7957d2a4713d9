// Leaves its first argument in stdout's buffer and its second in stderr's, then
// closes descriptor 3 and waits. A third argument damages stdout.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  static char buffer[1 << 16], errors[256];
  if (strlen(argv[1]) > 100) setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  setvbuf(stderr, errors, _IOFBF, sizeof errors);
  puts("already written");
  fflush(stdout);
  fputs(argv[1], stdout);
  fputs(argv[2], stderr);
  // In glibc and in musl, this word is the end of the text.
  if (argc > 3) ((char **)stdout)[5] += 1 << 20;
  close(3);
  for (;;) pause();
}
