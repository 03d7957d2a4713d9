/* Prints what a program can learn of its signals, signal stacks and descriptors. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef NO_THREADS
#include <pthread.h>
#endif

static volatile sig_atomic_t taken;

static void take(int signo) { taken = signo; }

static const char *name(void (*handler)(int)) {
  return handler == SIG_DFL ? "default" : handler == SIG_IGN ? "ignored" : handler == take ? "own" : "foreign";
}

static void *observe(void *where) {
  stack_t stack;
  sigset_t blocked;
  sigaltstack(NULL, &stack);
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  printf("%s: stack %p, %zu bytes, flags %d\n", (char *)where, stack.ss_sp, stack.ss_size, stack.ss_flags);
  for (int signo = 1; signo < 32; signo++) {
    struct sigaction action;
    sigaction(signo, NULL, &action);
    printf(" %d:%s,%x,%d,%d", signo, name(action.sa_handler), action.sa_flags, sigismember(&action.sa_mask, SIGTERM),
           sigismember(&blocked, signo));
  }
  puts("");
  return where;
}

int main(void) {
  int errno_at_start = errno;
  printf("errno %d, first free descriptor %d\n", errno_at_start, open("/dev/null", O_RDONLY));
  observe("start");

  for (int signo = 1; signo <= SIGSTKFLT; signo++) {
    if (signo == SIGKILL) continue;
    printf(" %s", name(signal(signo, take)));
    raise(signo);
    printf(",%d,%s", taken, name(signal(signo, SIG_IGN)));
    raise(signo);
    printf(",%s", name(signal(signo, SIG_DFL)));
  }
  observe("\nrestored");

#ifndef NO_THREADS
  pthread_t thread;
  void *result;
  pthread_create(&thread, NULL, observe, "thread");
  pthread_join(thread, &result);
  puts(result);
#endif
  fflush(stdout);
  if (fork() == 0) observe("child");
  else wait(NULL);
  return 0;
}
