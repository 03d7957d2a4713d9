// Hangs under a stack of the shape that its argument names. With a second
// argument it does so on a thread, whose registers and maps a handler prints.
#define _GNU_SOURCE
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noipa))
// Keeps the call before it from becoming a jump.
#define STAY() __asm__ volatile("" ::: "memory")

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int reporting;
static volatile long hanging;

static void say(const char *text) {
  if (write(1, text, strlen(text)) < 0) _exit(1);
}

static void announce(void) {
  hanging = syscall(SYS_gettid);
  if (!reporting) say("ready\n");
}

FRAME void hang(void) {
  pthread_mutex_lock(&lock);
  announce();
  pthread_mutex_lock(&lock);
  STAY();
}

// Leaves return addresses on the stack below its caller.
FRAME void litter(int depth) {
  static void (*volatile again)(int) = litter;
  if (depth > 0) (depth % 2 ? again : litter)(depth - 1);
  STAY();
}

FRAME void plain(void) {
  volatile char unused[600];
  unused[0] = 0;
  hang();
  (void)unused[0];
}

// Blocks with nothing below it that saves the frame pointer.
FRAME void grows(size_t size) {
  litter(20);
  announce();
  volatile char *space = alloca(size);
  space[0] = 0;
  while (!space[0]) syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
}

FRAME void sized(void) {
  grows(3000);
  STAY();
}

FRAME void sized_indirect(void) {
  static void (*volatile call)(size_t) = grows;
  call(3000);
  STAY();
}

FRAME void leaf_call(void) {
  announce();
  while (hanging) syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
}

FRAME void handler(int signal) {
  (void)signal;
  hang();
  STAY();
}

static void handle(int signal) {
  static char other[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, NULL);
  sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
}

FRAME void signaled(void) {
  handle(SIGUSR1);
  raise(SIGUSR1);
  STAY();
}

FRAME void null_call(void) {
  static void (*volatile nowhere)(void);
  handle(SIGSEGV);
  nowhere();
  STAY();
}

FRAME void in_vdso(void) {
  static struct timespec *volatile nowhere = (struct timespec *)8;
  handle(SIGSEGV);
  clock_gettime(CLOCK_MONOTONIC_COARSE, nowhere);
  STAY();
}

FRAME void recurse(long depth) {
  if (depth != 0) recurse(depth - 1);
  else hang();
  STAY();
}

FRAME void deep(void) {
  recurse(50000);
  STAY();
}

FRAME void overflow(void) {
  handle(SIGSEGV);
  recurse(-1);
  STAY();
}

FRAME void smashed(void) {
  ((void *volatile *)__builtin_frame_address(0))[1] = (void *)0x4141414141;
  hang();
  STAY();
}

FRAME void vforked(void) {
  if (vfork() == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    announce();
    pause();
  }
  STAY();
}

// Calls its argument from code that no file describes, and never returns.
FRAME void generated(void) {
#if defined(__x86_64__)
  static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xec, 0x70, 0xff, 0xd7, 0x0f, 0x0b};
#else
  static const unsigned code[] = {0xa9b97bfd, 0x910003fd, 0xd63f0000, 0xd4200000};
#endif
  char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, page + sizeof code);
  litter(20);
  ((void (*)(void (*)(void)))page)(hang);
  STAY();
}

FRAME void *start(void *name) {
  litter(40);
#define SHAPE(f) if (strcmp(name, #f) == 0) f()
  SHAPE(plain);
  SHAPE(sized);
  SHAPE(sized_indirect);
  SHAPE(leaf_call);
  SHAPE(signaled);
  SHAPE(null_call);
  SHAPE(in_vdso);
  SHAPE(deep);
  SHAPE(overflow);
  SHAPE(smashed);
  SHAPE(vforked);
  SHAPE(generated);
  return NULL;
}

static void report(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)info;
  mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
  for (int i = 0; i < 17; i++) printf("%#llx ", machine->gregs[i]);
#else
  for (int i = 0; i < 31; i++) printf("%#llx ", (unsigned long long)machine->regs[i]);
  printf("%#llx %#llx", (unsigned long long)machine->sp, (unsigned long long)machine->pc);
#endif
  putchar('\n');
  FILE *maps = fopen("/proc/self/maps", "r");
  for (int c; (c = getc(maps)) != EOF;) putchar(c);
  puts("ready");
  fflush(stdout);
  for (;;) pause();
}

static int asleep(long tid) {
  char text[512] = "";
  snprintf(text, sizeof text, "/proc/self/task/%ld/status", tid);
  int fd = open(text, O_RDONLY);
  int found = read(fd, text, sizeof text - 1) > 0 && strstr(text, "(sleeping)");
  close(fd);
  return found;
}

int main(int argc, char **argv) {
  reporting = argc > 2;
  if (!reporting) return start(argv[1]) != NULL;
  pthread_t thread;
  sigaction(SIGUSR2, &(struct sigaction){.sa_sigaction = report, .sa_flags = SA_SIGINFO}, NULL);
  pthread_create(&thread, NULL, start, argv[1]);
  // An emulator's thread also sleeps for a moment on the emulator's own locks.
  for (int times = 0; times < 10; usleep(1000)) times = hanging && asleep(hanging) ? times + 1 : 0;
  pthread_kill(thread, SIGUSR2);
  return pthread_join(thread, NULL);
}
