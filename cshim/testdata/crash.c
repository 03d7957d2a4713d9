/* Dies in the way that its argument names. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static volatile int zero, *volatile nowhere;

KEEP static void write_nowhere(void) { *nowhere = 1; }

KEEP static void read_past_file(void) {
  volatile char *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
  zero = *page;
}

KEEP static void bad_instruction(void) {
#ifdef __x86_64__
  __asm__ volatile("ud2");
#else
  __asm__ volatile("udf 0");
#endif
}

KEEP static void divide(void) {
  zero = getpid() / zero;
  raise(SIGFPE); /* arm64 divides by zero without a fault */
  zero = 0;
}

KEEP static void give_up(void) { abort(); }

KEEP static void recurse(void) {
  volatile char frame[256];
  frame[0] = 1;
  if (!zero) recurse();
  zero = frame[0];
}

static void *overflow(void *unused) {
  recurse();
  return unused;
}

static void say(const char *text) {
  if (write(1, text, strlen(text)) < 0) _exit(1);
}

static void raise_again(int signo) {
  say("own handler\n");
  signal(signo, SIG_DFL);
  raise(signo);
}

static void *fault(void *tid) {
  *(volatile long *)tid = syscall(SYS_gettid);
  write_nowhere();
  return NULL;
}

/* Returns from main as soon as another thread is in a signal handler, which only the shim can be. */
static void exit_during_crash(void) {
  static volatile long tid;
  char path[64], line[256];
  pthread_t thread;
  pthread_create(&thread, NULL, fault, (void *)&tid);
  for (unsigned long blocked = 0; !(blocked & 1UL << (SIGSEGV - 1));) {
    if (!tid) continue;
    snprintf(path, sizeof path, "/proc/self/task/%ld/status", tid);
    FILE *status = fopen(path, "r");
    while (status && fgets(line, sizeof line, status)) sscanf(line, "SigBlk: %lx", &blocked);
    if (status) fclose(status);
  }
}

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

KEEP static void locker(void) { zero = pthread_mutex_lock(&held); }
KEEP static void sleeper(void) { zero = (int)sleep(1000); }
KEEP static void spinner(volatile long *tid) {
  for (long own = *tid;;) *tid = -own;
}

static void *act(void *tid) {
  static const char *const names[] = {"locker", "sleeper", "spinner"};
  static int started;
  int role = started++;
  pthread_setname_np(pthread_self(), names[role]);
  *(volatile long *)tid = syscall(SYS_gettid);
  role == 0 ? locker() : role == 1 ? sleeper() : spinner(tid);
  return NULL;
}

/* Crashes once each of three threads is in its place. */
static void crash_beside_others(void) {
  static volatile long tid;
  pthread_t thread;
  pthread_mutex_lock(&held);
  for (int i = 0; i < 3; i++) {
    tid = 0;
    pthread_create(&thread, NULL, act, (void *)&tid);
    for (char state = 0, path[64]; tid >= 0 && state != 'S'; usleep(1000)) {
      snprintf(path, sizeof path, "/proc/self/task/%ld/stat", tid);
      FILE *stat = fopen(path, "r");
      if (stat && fscanf(stat, "%*d %*s %c", &state) >= 0) fclose(stat);
    }
  }
  write_nowhere();
}

static char *small_stack;
static int give_up_by_abort;

/* Leaves less of the signal stack than a second signal's frame would take. */
static void cramped_handler(int signo) {
  volatile char *rest = __builtin_alloca((size_t)((char *)__builtin_frame_address(0) - small_stack - 1024));
  *rest = 0;
  if (give_up_by_abort) abort();
  signal(signo, SIG_DFL);
  raise(signo);
  *rest = 1;
}

static void handle_in_cramped_stack(int signo) {
  stack_t stack = {.ss_sp = small_stack = malloc(32768), .ss_size = 32768};
  struct sigaction action = {.sa_handler = cramped_handler, .sa_flags = SA_ONSTACK | SA_NODEFER};
  sigaltstack(&stack, NULL);
  sigaction(signo, &action, NULL);
}

int main(int argc, char **argv) {
  const char *how = argv[argc - 1];
  pthread_t thread;
  sigset_t alarm_only, nothing;
  sigemptyset(&nothing);
  sigemptyset(&alarm_only);
  sigaddset(&alarm_only, SIGALRM);

  if (!strcmp(how, "segv")) write_nowhere();
  if (!strcmp(how, "bus")) read_past_file();
  if (!strcmp(how, "ill")) bad_instruction();
  if (!strcmp(how, "fpe")) divide();
  if (!strcmp(how, "abort")) give_up();
  if (!strcmp(how, "overflow")) recurse();
  if (!strcmp(how, "thread-overflow") && !pthread_create(&thread, NULL, overflow, NULL)) pthread_join(thread, NULL);
  if (!strcmp(how, "raise-again")) signal(SIGSEGV, raise_again), write_nowhere();
  if (!strcmp(how, "exit-during-crash")) exit_during_crash();
  if (!strcmp(how, "beside-others")) crash_beside_others();
  if (!strcmp(how, "cramped-raise")) handle_in_cramped_stack(SIGILL), bad_instruction();
  if (!strcmp(how, "cramped-abort")) give_up_by_abort = 1, handle_in_cramped_stack(SIGSEGV), write_nowhere();
  if (!strcmp(how, "alarm")) ualarm(1000, 0), pause();
  if (!strcmp(how, "alarm-in-sigsuspend")) sigprocmask(SIG_BLOCK, &alarm_only, NULL), ualarm(1000, 0), sigsuspend(&nothing);
  return 0;
}
