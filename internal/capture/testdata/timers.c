/* Sets the timer that its argument names, prints its pid and waits. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define WHEN(name) if (!strcmp(argv[argc - 1], name))

int main(int argc, char **argv) {
  timer_t timer;
  WHEN("alarm") alarm(1000);
  WHEN("cancelled") alarm(1000), alarm(0);
  WHEN("interval") signal(SIGALRM, SIG_IGN), setitimer(ITIMER_REAL, &(struct itimerval){{1000, 0}, {1000, 0}}, NULL);
  WHEN("profiling") setitimer(ITIMER_PROF, &(struct itimerval){{1000, 0}, {1000, 0}}, NULL);
  WHEN("posix") timer_create(CLOCK_MONOTONIC, NULL, &timer), timer_settime(timer, 0, &(struct itimerspec){{0, 0}, {1000, 0}}, NULL);
  WHEN("before-exec") alarm(1000), execl(argv[0], argv[0], "none", NULL);
  WHEN("in-parent") {
    alarm(1000);
    if (fork()) return pause();
  }
  printf("%d\n", getpid());
  fflush(stdout);
  return pause();
}
