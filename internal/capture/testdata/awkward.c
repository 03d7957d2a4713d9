/* Programs whose stacks are hard to take. The argument names one; it prints "ready" before it hangs. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define WHEN(name) if (argc > 1 && !strcmp(argv[1], name))

static volatile int never;

static void say(const char *text) {
  if (write(2, text, strlen(text)) < 0) _exit(9);
}

KEPT static void *spin(void *arg) {
  say("ready\n");
  while (!never) {}
  return arg;
}

KEPT static void *rest(void *arg) {
  while (!never) pause();
  return arg;
}

KEPT static void spin_beside_sleeper(void) {
  pthread_t thread;
  pthread_create(&thread, 0, rest, 0);
  never = spin(0) != 0;
}

KEPT static void on_signal(int signo) { never = spin(0) != 0 && signo; }
KEPT static void interrupted(void) { never = raise(SIGUSR1); }
static void give_up(int signo) { _exit(signo); }

KEPT static void smash(void) {
  char *frame = __builtin_frame_address(0);
  memset(frame, 0x41, 256);
  never = spin(0) != 0;
}

/* A stop would make this call fail, which is how a program notices one. */
KEPT static void notice_stops(int size) {
  char *volatile events = __builtin_alloca(size);
  int fd = epoll_create1(0);
  say("ready\n");
  if (epoll_wait(fd, (void *)events, 1, -1) < 0 && errno == EINTR) _exit(7);
}

static void *wait_in_epoll(void *arg) {
  notice_stops(64);
  return arg;
}

int main(int argc, char **argv) {
  sigset_t all;
  sigfillset(&all);
  WHEN("masked") pthread_sigmask(SIG_BLOCK, &all, 0);
  WHEN("own-alarm") signal(SIGALRM, give_up);
  WHEN("alarm-restored") signal(SIGALRM, signal(SIGALRM, give_up));
  WHEN("undumpable") prctl(PR_SET_DUMPABLE, 0);
  WHEN("deleted") unlink(argv[0]);
  WHEN("handler") signal(SIGUSR1, on_signal), interrupted();
  WHEN("smashed") smash();
  WHEN("epoll") notice_stops(64 * argc);
  WHEN("spin-beside-epoll") pthread_create(&(pthread_t){0}, 0, wait_in_epoll, 0), spin(0);
  spin_beside_sleeper();
  return never;
}
