/* Has the bug that its argument names, for a sanitizer to find. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile int shared, past = 8, *volatile nowhere;
static const char *bug;

static void *work(void *block) {
  if (!strcmp(bug, "overrun")) ((volatile char *)block)[past] = 1;
  if (!strcmp(bug, "race")) shared++;
  if (!strcmp(bug, "segv")) *nowhere = 1;
  return NULL;
}

__attribute__((noinline)) static void start_workers(void *block) {
  pthread_t threads[2];
  int count = strcmp(bug, "race") ? 1 : 2;
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, block);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
  void *block = malloc(8);
  bug = argv[argc - 1];
  start_workers(block);
  free(block);
  puts("done");
  return 0;
}
