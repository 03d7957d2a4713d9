// Stands in for a process that has started CUDA, armed for dumps, and leaves right after a fault.
// Its exit handler is the runtime's shutdown: a dump exists only if the driver had 50 ms before that.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static double fault_time;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

static const char *own_path(const char *variable) {
  static char path[4096];
  const char *pattern = getenv(variable);
  snprintf(path, sizeof path, "%.*s%d", (int)strcspn(pattern, "%"), pattern, getpid());
  return path;
}

static void shut_down(void) {
  if (now() - fault_time >= 0.05 && rename("fault.core", own_path("CUDA_COREDUMP_FILE"))) perror("rename");
}

int main(int argc, char **argv) {
  if (argc != 2 || mkfifo(own_path("CUDA_COREDUMP_PIPE"), 0600)) return 2;
  atexit(shut_down);
  fault_time = now();
  if (!strcmp(argv[1], "exit")) exit(0);
  return 0;
}
