// A stand-in for libcuda.so, to be stripped: calls that spin under nameless frames, and a thread for host callbacks.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

static _Atomic double busy_until;
static atomic_int callbacks;
static void (*callback)(void *);

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec / 1e9;
}

// Like the driver's, these frames save their callers' registers and keep counts of their own.
#define SAVES_REGISTERS __attribute__((noipa))
#if defined(__x86_64__)
#define SPILL() __asm__ volatile("" ::: "rbx", "r12", "r13", "r14", "r15", "rbp")
#else
#define SPILL() __asm__ volatile("" ::: "x19", "x20", "x21", "x22", "x23", "x24")
#endif

SAVES_REGISTERS static int is_done(void) {
  SPILL();
  sched_yield();
  return now() >= busy_until && callbacks == 0;
}

SAVES_REGISTERS static long spin(void) {
  SPILL();
  long polls = 0;
  while (!is_done()) polls++;
  return polls;
}

SAVES_REGISTERS static long drain(void) { return spin() + 1; }

int cuCtxSynchronize(void) { return drain() == 0; }

int cuStreamQuery(void) { return !is_done(); }

int cuLaunchKernel(double seconds) {
  while (now() < busy_until) sched_yield();  // the queue holds one kernel
  busy_until = now() + seconds;
  return 0;
}

static void *run_callback(void *argument) {
  callback(argument);
  callbacks--;
  return 0;
}

int cuLaunchHostFunc(void (*function)(void *), void *argument) {
  pthread_t thread;
  callback = function;
  callbacks++;
  return pthread_create(&thread, 0, run_callback, argument);
}
