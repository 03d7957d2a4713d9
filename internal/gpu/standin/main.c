// standin [OPTION...] -- COMMAND... runs a command as if the machine had AMD GPUs.
#include "standin.h"

#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { FAILED = 125, TICK_MS = 2 };

struct options options = {.gpus = 1, .held_ioctl = -1};
struct process processes[MAX_PROCESSES];
static bool announces;

void check(bool ok, const char *what) {
  if (ok) return;
  fprintf(stderr, "standin: %s: %m\n", what);
  exit(FAILED);
}

uint64_t now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC_RAW, &t);
  return t.tv_sec * 1000000000ull + t.tv_nsec;
}

// The text lasts until eight more have been made.
const char *format(const char *pattern, ...) {
  static char buffers[8][2048];
  static unsigned next;
  char *text = buffers[next++ % 8];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(text, sizeof buffers[0], pattern, arguments);
  va_end(arguments);
  return text;
}

void announce_stuck(void) {
  if (announces) fputs("ready\n", stderr);
  announces = false;
}

static void parse_options(int argc, char **argv) {
  static const struct option known[] = {
      {"gpus", required_argument, 0, 'g'},  {"dead", no_argument, 0, 'd'},
      {"dead-streams", no_argument, 0, 's'}, {"dead-copies", no_argument, 0, 'c'},
      {"early-index", no_argument, 0, 'e'},  {"lagging-index", no_argument, 0, 'l'},
      {"hold", required_argument, 0, 'h'},   {"announce", no_argument, 0, 'a'},
      {0},
  };
  for (int letter; (letter = getopt_long(argc, argv, "+", known, 0)) != -1;) {
    switch (letter) {
      case 'g': options.gpus = atoi(optarg); break;
      case 'd': options.dead = true; break;
      case 's': options.dead_streams = true; break;
      case 'c': options.dead_copies = true; break;
      case 'e': options.early_index = true; break;
      case 'l': options.lagging_index = true; break;
      case 'h': options.held_ioctl = strtol(optarg, 0, 0); break;
      case 'a': announces = true; break;
      default: exit(FAILED);
    }
  }
  if (optind == argc || options.gpus < 1 || options.gpus > MAX_GPUS) {
    fprintf(stderr, "usage: standin [OPTION...] -- COMMAND..., with 1 to %d GPUs\n", MAX_GPUS);
    exit(FAILED);
  }
}

// The library that stands in for libdrm_amdgpu lies beside this program.
static void preload_drm(void) {
  char *self = realpath("/proc/self/exe", 0);
  check(self, "/proc/self/exe");
  *strrchr(self, '/') = 0;
  setenv("LD_PRELOAD", format("%s/libdrm_standin.so", self), 1);
  free(self);
}

int main(int argc, char **argv) {
  parse_options(argc, argv);
  preload_drm();
  lay_out_files();
  int listener = listen_for_ioctls();
  pid_t child = fork();
  check(child >= 0, "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execvp(argv[optind], argv + optind);
    check(false, argv[optind]);
  }
  int status;
  while (waitpid(child, &status, WNOHANG) == 0) {
    struct seccomp_notif call = {0};
    bool called = poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, TICK_MS) > 0;
    if (called && ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) serve(&call);
    run_gpus();
    wake_waiters();
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
