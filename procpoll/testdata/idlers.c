// Starts as many sleeping threads as its argument says, under an awkward name.
// With a second argument the main thread spins, and otherwise it exits.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *idle(void *unused) {
  prctl(PR_SET_NAME, "a) R (\n\xff b");
  for (;;) sleep(1000);
  return unused;
}

int main(int argc, char **argv) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 256 << 10);
  for (int i = atoi(argv[1]); i > 0; i--) {
    pthread_t thread;
    if (pthread_create(&thread, &small, idle, NULL) != 0) return 1;
  }
  for (volatile int spin = argc > 2; spin;) {}
  pthread_exit(NULL);
}
