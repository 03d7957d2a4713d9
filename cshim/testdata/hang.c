/* Usage: hang deadlock|spin|masked|loader|cancel [SECONDS]. With SECONDS it arms its own alarm. Valid C99 and C++. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "../hangwatch.h"

#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))

static pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER, second_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;
static volatile int finished;

KEEP static void take_both(pthread_mutex_t *one, pthread_mutex_t *other) {
  pthread_mutex_lock(one);
  pthread_barrier_wait(&both);
  pthread_mutex_lock(other);
  finished = 1;
}

KEEP static void spin(void) {
  while (!finished) {
  }
}

static int stay_in_loader(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)object, (void)size, (void)unused;
  return pause();
}

KEEP static void *worker(void *how) {
  sigset_t all;
  sigfillset(&all);
  pthread_setname_np(pthread_self(), "worker");
  if (!strcmp((char *)how, "masked")) pthread_sigmask(SIG_BLOCK, &all, NULL);
  if (!strcmp((char *)how, "loader")) dl_iterate_phdr(stay_in_loader, NULL);
  if (!strcmp((char *)how, "spin")) spin();
  else take_both(&second_lock, &first_lock);
  finished = 2;
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  if (argc > 2) hangwatch_alarm((unsigned)atoi(argv[2]));
  if (!strcmp(argv[1], "cancel")) {
    hangwatch_alarm(0);
    return (int)alarm(0);
  }
  pthread_barrier_init(&both, NULL, 2);
  pthread_create(&thread, NULL, worker, argv[1]);
  if (strcmp(argv[1], "spin")) take_both(&first_lock, &second_lock);
  return pthread_join(thread, NULL);
}
