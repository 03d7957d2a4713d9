/* A program of scenarios runs the one that its argument names. Each prints
 * "ready" when nothing is left to do but hang. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The empty statement keeps the last call from becoming a jump, which would lose the frame. */
#define KEEP_FRAME __asm__ volatile("")
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif
#define STEP(name, ...)                                                    \
  static OPAQUE __attribute__((unused)) void *name(void *arg) {            \
    __VA_ARGS__;                                                           \
    KEEP_FRAME;                                                            \
    return arg;                                                            \
  }
#define SCENARIO(name) if (argc > 1 && !strcmp(argv[1], name))
#define IGNORE(call) do { if (call) KEEP_FRAME; } while (0)

static volatile int never;
static pthread_barrier_t meeting;

static __attribute__((unused)) void ready(void) { IGNORE(write(2, "ready\n", 6)); }
static __attribute__((unused)) void expect(unsigned threads) { pthread_barrier_init(&meeting, 0, threads); }
static __attribute__((unused)) void meet(void) {
  if (pthread_barrier_wait(&meeting)) ready();
}
static __attribute__((unused)) pthread_t start(void *(*step)(void *)) {
  pthread_t thread;
  pthread_create(&thread, 0, step, 0);
  return thread;
}

/* Bystanders. */
STEP(heartbeat, while (!never) usleep(10000))
STEP(churn, while (!never) {})
STEP(idle_worker, while (!never) pause())
