// A program that misbehaves in the way that its first argument names. Once it
// has, it announces a test as GoogleTest would, which starts --test-timeout.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

static void announce(void) { dprintf(1, "[ RUN      ] Subject.Ready\n"); }

static void start(void *(*routine)(void *), void *argument) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, routine, argument) == 0) pthread_detach(thread);
}

KEEP static void nap(void) {
  announce();
  for (;;) pause();
}

KEEP static void whirl(void) {
  announce();
  for (volatile unsigned turns = 0;; turns++) {}
}

static pthread_mutex_t forks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t seated;

KEEP static void *dine(void *second) {
  pthread_mutex_lock(&forks[second != NULL]);
  pthread_barrier_wait(&seated);
  pthread_mutex_lock(&forks[second == NULL]);
  return NULL;
}

static void deadlock(void) {
  pthread_barrier_init(&seated, NULL, 2);
  start(dine, forks);
  announce();
  dine(NULL);
}

static void *share(void *unused) {
  for (;;) {
    pthread_mutex_lock(&forks[0]);
    usleep(500);
    pthread_mutex_unlock(&forks[0]);
  }
  return unused;
}

// contend is healthy, though most of its threads wait for a lock at any time.
static void contend(void) {
  for (int i = 0; i < 8; i++) start(share, NULL);
  announce();
  while (access("release", F_OK) != 0) usleep(5000);
}

static void *vanish(void *unused) { return unused; }

static void churn(void) {
  announce();
  for (;; usleep(500)) {
    start(vanish, NULL);
    if (fork() == 0) {
      if (fork() == 0) usleep(3000);
      _exit(0);
    }
    wait(NULL);
  }
}

// escape leaves an orphan in a session of its own, which ignores SIGTERM.
static void escape(void) {
  if (fork() == 0) {
    setsid();
    signal(SIGTERM, SIG_IGN);
    if (fork() != 0) _exit(0);
    for (;;) pause();
  }
  wait(NULL);
  nap();
}

static void brood(void) {
  for (int i = 0; i < 200; i++)
    if (fork() == 0)
      for (;;) pause();
  nap();
}

// listen names each signal that it gets, and exits on those that ask it to.
static void listen(void) {
  const int heard[] = {SIGUSR1, SIGUSR2, SIGQUIT, SIGWINCH, SIGCONT, SIGTERM, SIGINT, SIGHUP};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof heard / sizeof *heard; i++) sigaddset(&set, heard[i]);
  sigprocmask(SIG_BLOCK, &set, NULL);
  announce();
  for (int got = 0; got != SIGTERM && got != SIGINT && got != SIGHUP;) {
    sigwait(&set, &got);
    if (got != SIGCONT || getenv("HEAR_CONT")) dprintf(1, "heard %s\n", sigabbrev_np(got));
  }
}

KEEP static void *loiter(void *unused) {
  for (;;) pause();
  return unused;
}

// leak starts threads up to the process limit, and goes on taking any room that comes free.
static void leak(void) {
  pthread_t thread;
  for (int count = 0; count < 300 && pthread_create(&thread, NULL, loiter, NULL) == 0;) count++;
  announce();
  for (int count = 0; count < 100 && access("release", F_OK) != 0; usleep(1000)) count += pthread_create(&thread, NULL, loiter, NULL) == 0;
}

// tally counts its SIGINTs and SIGQUITs as they come, and exits on SIGUSR1.
static void tally(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGINT), sigaddset(&set, SIGQUIT), sigaddset(&set, SIGUSR1);
  sigprocmask(SIG_BLOCK, &set, NULL);
  announce();
  for (int got = 0; sigwait(&set, &got) == 0 && got != SIGUSR1;) dprintf(1, "heard %s\n", sigabbrev_np(got));
}

KEEP static void stumble(void) { raise(SIGSEGV), pause(); }

static void unblock_stdin(void) { fcntl(0, F_SETFL, O_NONBLOCK); }

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } ways[] = {{"nap", nap},       {"whirl", whirl}, {"deadlock", deadlock}, {"contend", contend}, {"churn", churn},
              {"escape", escape}, {"brood", brood}, {"listen", listen},     {"stumble", stumble}, {"unblock", unblock_stdin},
              {"leak", leak},     {"tally", tally}};
  for (size_t i = 0; argc > 1 && i < sizeof ways / sizeof *ways; i++)
    if (strcmp(argv[1], ways[i].name) == 0) return ways[i].run(), 0;
  return 2;
}
