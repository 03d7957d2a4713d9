/* Does what its argument names, which a careless shim would get in the way of. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static void in_thread(void *(*routine)(void *)) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, routine, NULL) || pthread_join(thread, NULL)) exit(1);
}

#ifdef PLUGIN

/* The constructor holds the loader's lock while it waits for these first calls. */
static void *prepare(void *unused) {
  stack_t stack;
  sysv_signal(SIGPIPE, SIG_IGN), signal(SIGUSR1, SIG_IGN), raise(SIGUSR1), kill(getpid(), 0), alarm(0), sigaltstack(NULL, &stack);
  return unused;
}

__attribute__((constructor)) static void start(void) { in_thread(prepare); }

#elif defined LOADER

/* A library's constructor runs before the shim's. */
__attribute__((constructor)) static void start(void) {
  if (!dlopen(LOADER, RTLD_NOW)) exit(1);
}

#else

static void use_much_stack(int signo) {
  volatile char room[4 << 20];
  for (int i = sizeof room - 1; i >= 0; i -= 1024) room[i] = (char)signo;
}

static void *handle_deeply(void *unused) {
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = use_much_stack, .sa_flags = SA_ONSTACK}, NULL);
  raise(SIGUSR1);
  return unused;
}

static long kibibytes(const char *field) {
  char line[256];
  long size = -1;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, field, strlen(field))) size = atol(line + strlen(field));
  fclose(status);
  return size;
}

static void *rest(void *unused) {
  pause();
  return unused;
}

/* Prints what eight more threads cost. */
static void measure_threads(const char *field) {
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 256 << 10);
  long before = kibibytes(field);
  for (int i = 0; i < 8; i++)
    if (pthread_create(&thread, &small, rest, NULL)) exit(1);
  printf("%ld\n", kibibytes(field) - before);
}

static void forbid_sockets(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){4, filter})) exit(1);
}

static void *send_alarm_and_exit(void *unused) {
  kill(getpid(), SIGALRM);
  syscall(SYS_exit_group, 0);
  return unused;
}

static void overlook(int signo) { (void)signo; }

/* Only a fatal signal ends the parent's wait in vfork. */
static void alarm_in_vfork(void (*earlier_handler)(int)) {
  pid_t parent = getpid();
  if (earlier_handler) signal(SIGALRM, earlier_handler);
  ualarm(20000, 20000);
  if (earlier_handler) signal(SIGALRM, SIG_DFL);
  if (vfork()) return;
  while (getppid() == parent) usleep(1000);
  _exit(0);
}

static volatile int watching, *volatile nowhere;

/* Leaves as soon as the shim begins to freeze the threads, of which this is the last. */
static void *exit_after_crash(void *unused) {
  struct {
    long handler, flags, restorer, mask;
  } before, now;
  syscall(SYS_rt_sigaction, 33, NULL, &before, 8);
  watching = 1;
  do syscall(SYS_rt_sigaction, 33, NULL, &now, 8);
  while (now.handler == before.handler);
  execl("/bin/true", "true", NULL);
  return unused;
}

static void exit_from_crowd(void) {
  pthread_t thread;
  for (int i = 0; i < 200; i++) pthread_create(&thread, NULL, rest, NULL);
  pthread_create(&thread, NULL, exit_after_crash, NULL);
  while (!watching) usleep(1000);
  *nowhere = 1;
}

int main(int argc, char **argv) {
  const char *how = argv[argc - 1];
  if (strchr(how, '/') && !dlopen(how, RTLD_NOW)) return 1;
  if (!strcmp(how, "deep-handler")) in_thread(handle_deeply), handle_deeply(NULL);
  if (!strcmp(how, "stacks-are-freed")) {
    in_thread(handle_deeply);
    long before = kibibytes("VmSize:");
    for (int i = 0; i < 20; i++) in_thread(handle_deeply);
    printf("%ld\n", kibibytes("VmSize:") - before);
  }
  if (!strcmp(how, "locked")) {
    if (mlockall(MCL_FUTURE)) return 1;
    measure_threads("VmLck:");
  }
  if (!strcmp(how, "limited")) setrlimit(RLIMIT_AS, &(struct rlimit){1L << 32, 1L << 32}), measure_threads("VmSize:");
  if (!strcmp(how, "sandboxed")) forbid_sockets(), abort();
  if (!strcmp(how, "alarm-from-thread")) in_thread(send_alarm_and_exit);
  if (!strcmp(how, "alarm-in-vfork")) alarm_in_vfork(NULL);
  if (!strcmp(how, "alarm-restored")) alarm_in_vfork(overlook);
  if (!strcmp(how, "execl")) execl("/nowhere", "x", NULL), execl(argv[0], argv[0], "execlp", NULL);
  if (!strcmp(how, "execlp")) execlp("env", "env", "A=1", "B=2", "C=3", "D=4", "E=5", "F=6", "G=7", argv[0], "execle", NULL);
  if (!strcmp(how, "execle")) execle("/bin/sh", "sh", "-c", "echo $0 $ONLY", getenv("G"), NULL, (char *[]){"ONLY=this", NULL});
  if (!strcmp(how, "exit-from-crowd")) exit_from_crowd();
  puts("done");
  return 0;
}

#endif
