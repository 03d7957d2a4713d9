/* Runs the steps that its arguments name, each a word and a number, and prints what it sees.
 * "fork", "thread" and "daemon" run the next N steps elsewhere. Whatever the steps, the result is always the same. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* Descriptor 3 is a record that no step closes. */
#define note(...) dprintf(3, __VA_ARGS__)

struct steps {
  char **words;
  int count;
};

static char *self;
static volatile int zero, *volatile nowhere;
static __thread int has_own_stack;

void (*__sysv_signal(int, void (*)(int)))(int); /* what signal() is in strict C */
static int run(struct steps steps);

static void on_signal(int signo) { note("caught %d\n", signo); }

static void on_signal_deeply(int signo) {
  volatile char *room = __builtin_alloca(has_own_stack ? 64 : 1 << 20);
  for (int i = has_own_stack ? 63 : (1 << 20) - 1; i >= 0; i -= 512) room[i] = 1;
  on_signal(signo);
}

static void raise_again(int signo) {
  on_signal(signo);
  signal(signo, SIG_DFL);
  raise(signo);
}

static void (*handler_of(int signo))(int) {
  struct sigaction now;
  sigaction(signo, NULL, &now);
  return now.sa_handler;
}

static char kind_of(void (*handler)(int)) { return handler == SIG_DFL ? 'd' : handler == SIG_IGN ? 'i' : 'h'; }

static void install(int signo, void (*handler)(int), int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
  sigaction(signo, &action, &old);
  note("was %c\n", kind_of(old.sa_handler));
}

static void mask(int how, int signo) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signo);
  pthread_sigmask(how, &set, NULL);
}

static void show_signals(void) {
  sigset_t blocked, pending;
  stack_t stack;
  struct itimerval timer;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  sigpending(&pending);
  sigaltstack(NULL, &stack);
  getitimer(ITIMER_REAL, &timer);
  for (int signo = 1; signo < 32; signo++)
    note("%d%c%s%s ", signo, kind_of(handler_of(signo)), sigismember(&blocked, signo) ? "b" : "", sigismember(&pending, signo) ? "p" : "");
  note("stack %zu,%d timer %d\n", stack.ss_size, stack.ss_flags, timer.it_value.tv_sec != 0);
}

static void show_descriptors(void) {
  struct stat about;
  struct rlimit files;
  for (int fd = 0; fd < 64; fd++) {
    if (fstat(fd, &about)) continue;
    int flags = fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_NONBLOCK);
    note("%d:%o,%d,%o,%ld ", fd, about.st_mode & S_IFMT, isatty(fd), flags, (long)lseek(fd, 0, SEEK_CUR));
  }
  getrlimit(RLIMIT_NOFILE, &files);
  note("limit %ld\n", (long)files.rlim_cur);
}

static void put(int fd, int lines) {
  FILE *out = fdopen(dup(fd), "w");
  for (int i = 0; out && i < lines; i++) fprintf(out, "line %d of %d on %d\n", i, lines, fd);
  note("put %d\n", out ? fclose(out) : 1);
}

static void await(pid_t child) {
  int status;
  while (waitpid(child, &status, 0) < 0)
    if (errno != EINTR) return;
  note("child %x\n", status);
}

static void wait_for_alarm(void) {
  sigset_t others;
  if (handler_of(SIGALRM) == SIG_IGN || gettid() != getpid()) return;
  mask(SIG_BLOCK, SIGALRM);
  pthread_sigmask(SIG_BLOCK, NULL, &others);
  sigdelset(&others, SIGALRM);
  sigset_t pending;
  sigpending(&pending);
  if (!sigismember(&pending, SIGALRM)) ualarm(200, 0);
  sigsuspend(&others);
}

/* From another thread than the first, only a signal that kills as it is sent has a certain effect. */
static void send_signal(pid_t to, int signo) {
  int kills_at_once = handler_of(signo) == SIG_DFL && (signo == SIGALRM || signo == SIGINT || signo == SIGTERM);
  if (gettid() == getpid() || kills_at_once) kill(to, signo);
}

__attribute__((noipa)) static void recurse(void) {
  volatile char frame[4096];
  frame[0] = 1;
  if (!zero) recurse();
  zero = frame[0];
}

/* A handler that returns would have the fault repeated for ever. */
static void expect_fault(int signo) {
  if (kind_of(handler_of(signo)) == 'h') install(signo, raise_again, 0);
}

static void *crash(void *tid) {
  *(volatile int *)tid = gettid();
  *nowhere = 1;
  return NULL;
}

/* Returns only if a crashing thread can be seen asleep, as it never is without hangwatch. */
static void outlive_crash(void) {
  volatile int tid = 0;
  char path[64], text[256] = "";
  pthread_t thread;
  sigset_t all;
  signal(SIGSEGV, SIG_DFL);
  mask(SIG_UNBLOCK, SIGSEGV);
  pthread_create(&thread, NULL, crash, (void *)&tid);
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  while (atoi(text) != SYS_rt_sigtimedwait) {
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", tid);
    int fd = open(path, O_RDONLY);
    if (read(fd, text, sizeof text - 1) < 0) sched_yield();
    close(fd);
  }
}

struct task {
  struct steps steps;
  int may_begin;
};

/* pthread_create blocks every signal in its caller, and one sent meanwhile would be late. */
static void *run_thread(void *argument) {
  struct task *task = argument;
  while (!__atomic_load_n(&task->may_begin, __ATOMIC_ACQUIRE)) sched_yield();
  return (void *)(long)run(task->steps);
}

static void elsewhere(const char *where, struct steps steps) {
  pthread_t thread;
  int gate[2];
  char byte;
  pid_t child;
  if (!strcmp(where, "thread")) {
    struct task task = {steps, 0};
    if (pthread_create(&thread, NULL, run_thread, &task)) return;
    __atomic_store_n(&task.may_begin, 1, __ATOMIC_RELEASE);
    pthread_join(thread, NULL);
  } else if (!strcmp(where, "fork")) {
    if (!(child = fork())) _exit(run(steps));
    await(child);
  } else if (!pipe(gate) && !fork()) { /* a daemon goes on once its parent has ended */
    setsid();
    close(gate[1]);
    _exit(read(gate[0], &byte, 1) ? 1 : run(steps));
  }
}

/* Starts the rest of the words as a shell does, so that the command leads neither group nor session. */
static int launch(char **words) {
  int status;
  pid_t child = fork();
  if (!child) execv(words[0], words), _exit(127);
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

#define ON(name) else if (!strcmp(step, name))

static int run(struct steps steps) {
  for (int i = 0; i < steps.count; i++) {
    char *step = steps.words[2 * i], **rest = steps.words + 2 * i + 2, line[64] = "";
    int n = atoi(steps.words[2 * i + 1]);
    pid_t child;
    if (!strcmp(step, "fork") || !strcmp(step, "thread") || !strcmp(step, "daemon")) elsewhere(step, (struct steps){rest, n}), i += n;
    ON("launch") return launch(rest);
    ON("exec") {
      char **words = calloc(2 * steps.count + 2, sizeof *words);
      words[0] = self;
      memcpy(words + 1, rest, 2 * (steps.count - i - 1) * sizeof *words);
      execv(self, words);
    }
    ON("spawn") {
      char *words[] = {self, "signals", "0", "raise", steps.words[2 * i + 1], NULL};
      if (!posix_spawn(&child, self, NULL, NULL, words, environ)) await(child);
    }
    ON("handle") install(n, on_signal, 0);
    ON("handle-once") install(n, on_signal, SA_RESETHAND);
    ON("handle-deeply") install(n, on_signal_deeply, SA_ONSTACK);
    ON("handle-and-die") install(n, raise_again, SA_NODEFER);
    ON("handle-sysv") note("was %c\n", kind_of(__sysv_signal(n, on_signal)));
    ON("ignore") note("was %c\n", kind_of(signal(n, SIG_IGN)));
    ON("default") note("was %c\n", kind_of(signal(n, SIG_DFL)));
    ON("block") mask(SIG_BLOCK, n);
    ON("unblock") mask(SIG_UNBLOCK, n);
    ON("raise") raise(n);
    ON("kill") send_signal(getpid(), n);
    ON("kill-group") {
      if (!setpgid(0, 0) && getsid(0) != getpid()) send_signal(0, n);
    }
    ON("alarm") wait_for_alarm();
    ON("far-alarm") alarm(1000);
    ON("signal-stack") has_own_stack = n & 1, sigaltstack(&(stack_t){malloc(1 << 16), n & 1 ? 0 : SS_DISABLE, 1 << 16}, NULL);
    ON("signals") show_signals();
    ON("setsid") note("setsid %d\n", setsid() < 0);
    ON("setpgid") note("setpgid %d\n", setpgid(0, 0));
    ON("leads") note("leads %d %d\n", getpgrp() == getpid(), getsid(0) == getpid());
    ON("out") put(1, n);
    ON("err") put(2, n);
    ON("buffer") printf("buffered %d\n", n);
    ON("read") note("read %ld %s\n", isatty(0) ? 0L : (long)read(0, line, (size_t)n), line);
    ON("close") close(n);
    ON("join-outputs") dup2(1 + n % 2, 2 - n % 2);
    ON("open") note("opened %d\n", open("/dev/null", O_RDWR));
    ON("descriptors") show_descriptors();
    ON("no-descriptors") setrlimit(RLIMIT_NOFILE, &(struct rlimit){4, 4});
    ON("exit") exit(n);
    ON("_exit") _exit(n);
    ON("quick_exit") quick_exit(n);
    ON("exit_group") syscall(SYS_exit_group, n);
    ON("abort") abort();
    ON("segv") expect_fault(SIGSEGV), *nowhere = 1;
    ON("bus") expect_fault(SIGBUS), zero = *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("", 0), 0);
    ON("overflow") expect_fault(SIGSEGV), recurse();
    ON("outlive-crash") outlive_crash();
    else return note("unknown step %s\n", step), 99;
  }
  return 0;
}

int main(int argc, char **argv) {
  self = argv[0];
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  return run((struct steps){argv + 1, (argc - 1) / 2});
}
