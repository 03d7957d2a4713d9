/* hangwatch.h: every thread's stack when a test runs out of time.
 *
 *     #include "hangwatch.h"
 *     hangwatch_alarm(20);
 *
 * After 20 seconds the program prints a raw dump on standard error and exits
 * with status 124; `hangwatch show LOG` gives the dump its names and lines.
 * There is nothing to link. Linux on x86-64 and arm64, C99 or C++.
 *
 * This file is also the core of the preloaded shim and of the cgo helper. It
 * makes its own system calls, so that it is safe in a signal handler and the
 * same under any libc, feature macro or sanitizer.
 *
 * A dump is made of lines "hangwatch-dump PID TID KIND ...", with numbers in
 * hex. Each line is one write, so threads and processes can share a log.
 *
 * MIT licence. */
#ifndef HANGWATCH_H
#define HANGWATCH_H

#ifndef HANGWATCH_WARNINGS
#pragma GCC system_header
#endif

#include <limits.h> /* for __GLIBC__ */
#include <sys/syscall.h>

#define HW_FUNCTION static __attribute__((unused, no_sanitize_address, no_sanitize_thread))

typedef unsigned long hw_word;

enum { HW_SIGBUS = 7, HW_SIGSEGV = 11, HW_SIGALRM = 14, HW_EINTR = 4, HW_CLOEXEC = 02000000 };

/* A request is a SIGALRM with HW_MAGIC in si_errno. Its value holds these
 * flags and, above them, the id of the watcher's socket. */
enum { HW_MAGIC = 0x68776368, HW_BACKTRACE = 1, HW_MAPS = 2, HW_RELEASE = 4, HW_BRIEF = 8, HW_FLAG_BITS = 8 };

struct hw_siginfo {
  int signo, error, code;
  hw_word address, value, rest[12];
};

/* The kernel's struct sigaction. */
struct hw_action {
  hw_word handler, flags, restorer, mask;
};

#if defined(__x86_64__)
enum { HW_FIRST_REGISTER = 5, HW_REGISTERS = 17, HW_RESULT_REGISTER = 13, HW_SIGNAL_MASK = 37 }; /* words of a ucontext_t */

HW_FUNCTION long hw_syscall(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = e;
  register long r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

/* Unwinders know a signal frame by these two instructions, as long as no
 * unwind table covers the byte before them. */
HW_FUNCTION hw_word hw_restorer(void) {
  hw_word address;
  __asm__(".pushsection .text.hangwatch,\"ax\",@progbits\n nop\n 1: movq $15, %%rax\n syscall\n .popsection\n"
          "leaq 1b(%%rip), %0"
          : "=r"(address));
  return address;
}
#elif defined(__aarch64__)
enum { HW_FIRST_REGISTER = 23, HW_REGISTERS = 33, HW_RESULT_REGISTER = 0, HW_SIGNAL_MASK = 5 };

HW_FUNCTION long hw_syscall(long number, long a, long b, long c, long d, long e) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
  register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
  return x0;
}

HW_FUNCTION hw_word hw_restorer(void) { return 0; } /* the kernel has one */
#else
#error "hangwatch.h supports x86-64 and arm64"
#endif

#define hw_call(name, a, b, c, d) hw_syscall(__NR_##name, (long)(a), (long)(b), (long)(c), (long)(d), 0)
#define hw_bit(signo) (1UL << ((signo)-1))
#define hw_pid() hw_call(getpid, 0, 0, 0, 0)
#define hw_tid() hw_call(gettid, 0, 0, 0, 0)
#define hw_open(dir, path) hw_call(openat, dir, path, HW_CLOEXEC, 0)
#define hw_close(fd) hw_call(close, fd, 0, 0, 0)

HW_FUNCTION void hw_sleep(long milliseconds) {
  long time[2] = {milliseconds / 1000, milliseconds % 1000 * 1000000};
  hw_call(nanosleep, time, 0, 0, 0);
}

HW_FUNCTION long hw_milliseconds(void) {
  long time[2] = {0, 0}, monotonic = 1;
  hw_call(clock_gettime, monotonic, time, 0, 0);
  return time[0] * 1000 + time[1] / 1000000;
}

enum { HW_ENTRY_LENGTH = 16, HW_ENTRY_NAME = 19 }; /* offsets in a linux_dirent64 */

/* Returns the id that an entry of /proc/self/task is named by, or 0. */
HW_FUNCTION long hw_entry_number(const char *entry) {
  long number = 0;
  for (const char *digit = entry + HW_ENTRY_NAME; *digit >= '0'; digit++) number = number * 10 + *digit - '0';
  return number;
}

HW_FUNCTION void hw_unblock(hw_word signals) { hw_call(rt_sigprocmask, 1, &signals, 0, 8); }

typedef void hw_handler(int, struct hw_siginfo *, hw_word *);

HW_FUNCTION void hw_install(int signo, hw_handler *handler, struct hw_action *old) {
  enum { siginfo = 4, restorer = 0x04000000, on_stack = 0x08000000, restart = 0x10000000 };
  struct hw_action action = {(hw_word)handler, siginfo | on_stack | restart, hw_restorer(), ~0UL};
  if (action.restorer) action.flags |= restorer;
  hw_call(rt_sigaction, signo, &action, old, 8);
}

/* Lines. The buffer is small because a program's signal stack may be. */

struct hw_line {
  int length;
  char text[764];
};

HW_FUNCTION void hw_put_char(struct hw_line *line, char c) {
  if (line->length < (int)sizeof line->text - 1) line->text[line->length++] = c == '\n' ? ' ' : c;
}

HW_FUNCTION void hw_put(struct hw_line *line, const char *text) {
  while (*text) hw_put_char(line, *text++);
}

HW_FUNCTION void hw_put_digits(struct hw_line *line, hw_word n, int digits) {
  while (digits < 16 && n >> 4 * digits) digits++;
  while (digits--) hw_put_char(line, "0123456789abcdef"[n >> 4 * digits & 15]);
}

HW_FUNCTION void hw_put_word(struct hw_line *line, hw_word n) {
  hw_put_digits(line, n, 1);
  hw_put_char(line, ' ');
}

HW_FUNCTION void hw_begin(struct hw_line *line, long tid, const char *kind) {
  line->length = 0;
  hw_put(line, "hangwatch-dump ");
  hw_put_word(line, (hw_word)hw_pid());
  hw_put_word(line, (hw_word)tid);
  hw_put(line, kind);
  hw_put_char(line, ' ');
}

HW_FUNCTION int hw_send(struct hw_line *line, long fd) {
  line->text[line->length++] = '\n';
  return hw_call(write, fd, line->text, line->length, 0) > 0;
}

/* The parts of a dump. */

HW_FUNCTION int hw_dump_registers(long fd, const hw_word *context) {
  struct hw_line line;
  hw_begin(&line, hw_tid(), "registers");
  for (int i = 0; i < HW_REGISTERS; i++) hw_put_word(&line, context[HW_FIRST_REGISTER + i]);
  return hw_send(&line, fd);
}

/* musl has no backtrace(), and a preloaded object may not assume a libc. */
extern int hw_backtrace(void **, int) __asm__("backtrace")
#if !defined(__GLIBC__) || defined(HANGWATCH_PRELOAD)
    __attribute__((weak))
#endif
    ;

HW_FUNCTION int hw_try_backtrace(void **frames, int size) {
  int (*volatile backtrace)(void **, int) = hw_backtrace;
  return backtrace ? backtrace(frames, size) : 0;
}

/* This may block under the loader's or malloc's lock, so it always comes last. */
HW_FUNCTION __attribute__((noinline)) void hw_dump_backtrace(long fd) {
  void *frames[256];
  struct hw_line line;
  int count = hw_try_backtrace(frames, 256);
  for (int i = 0; i < count;) {
    hw_begin(&line, hw_tid(), "frames");
    do hw_put_word(&line, (hw_word)frames[i]);
    while (++i < count && i % 32);
    hw_send(&line, fd);
  }
  hw_begin(&line, hw_tid(), "done");
  hw_send(&line, fd);
}

/* Given the start of a readable file mapping, names the build that it holds,
 * so that a rebuilt file is never used for this dump. Only the first page is read. */
HW_FUNCTION void hw_dump_build_id(long fd, struct hw_line *line, hw_word start) {
  const unsigned *words = (const unsigned *)start;
  if (words[0] != 0x464c457f) return;
  for (int i = 16; i < 1024 - 20; i++) {
    const unsigned *note = words + i; /* name size, id size, NT_GNU_BUILD_ID, "GNU" */
    if (note[0] != 4 || note[1] > 64 || note[2] != 3 || note[3] != 0x554e47) continue;
    hw_begin(line, 0, "build-id");
    hw_put_word(line, start);
    for (unsigned j = 0; j < note[1]; j++) hw_put_digits(line, ((const unsigned char *)(note + 4))[j], 2);
    hw_send(line, fd);
    return;
  }
}

/* Sends the lines of /proc/self/maps that name a file or hold code. */
HW_FUNCTION __attribute__((noinline)) void hw_dump_maps(long fd) {
  struct hw_line line;
  char chunk[512];
  hw_word start = 0, header = 0;
  long size, maps = hw_open(0, "/proc/thread-self/maps");
  int field = 0, in_start = 1, readable = 0, code = 0, file = 0, past_header = 0, heard = 1;
  hw_begin(&line, 0, "map");
  while ((size = hw_call(read, maps, chunk, sizeof chunk, 0)) > 0) {
    for (long i = 0; i < size; i++) {
      char c = chunk[i];
      if (c != '\n') {
        hw_put_char(&line, c);
        in_start &= c != '-';
        if (in_start) start = start * 16 + (hw_word)(c <= '9' ? c - '0' : c - 'a' + 10);
        field += c == ' ';
        readable |= field == 1 && c == 'r';
        code |= field == 1 && c == 'x';
        past_header |= field == 2 && c > '0';
        file |= c == '/';
        continue;
      }
      if (file || code) heard = heard && hw_send(&line, fd); /* each write may wait, so one failure ends them */
      if (file && !past_header) header = readable ? start : 0;
      /* Waiting for the file's code keeps the read away from device memory. */
      if (heard && file && code && header) hw_dump_build_id(fd, &line, header);
      if (code) header = 0;
      hw_begin(&line, 0, "map");
      start = 0, in_start = 1, field = readable = code = file = past_header = 0;
    }
  }
  hw_close(maps);
}

/* Requests from a watcher. */

HW_FUNCTION int hw_is_request(const struct hw_siginfo *info) {
  return info->signo == HW_SIGALRM && info->code == -1 && info->error == HW_MAGIC;
}

/* Connects to a watcher's socket. It is opened only for the answer, so the program never sees it. */
HW_FUNCTION long hw_connect(hw_word watcher) {
  enum { local = 1, datagram = 2, socket_level = 1, send_timeout = 21 };
  struct hw_line address;
  long patience[2] = {1, 0}, fd = hw_call(socket, local, datagram | HW_CLOEXEC, 0, 0);
  address.text[0] = local, address.text[1] = address.text[2] = 0, address.length = 3;
  hw_put(&address, "hangwatch-");
  hw_put_digits(&address, watcher, 1);
  hw_syscall(__NR_setsockopt, fd, socket_level, send_timeout, (long)patience, sizeof patience);
  if (hw_call(connect, fd, address.text, address.length, 0) == 0) return fd;
  hw_close(fd);
  return -1;
}

HW_FUNCTION int hw_answer(hw_word request, const hw_word *context) {
  long fd = hw_connect(request >> HW_FLAG_BITS);
  int sent = hw_dump_registers(fd, context);
  if (sent && request & HW_MAPS) hw_dump_maps(fd);
  if (sent && request & HW_BACKTRACE) hw_dump_backtrace(fd);
  hw_close(fd);
  return sent;
}

/* Holds the thread still while the watcher reads its stack, until it is
 * released or the time is up. Returns whether it took a SIGALRM of the program's own. */
HW_FUNCTION int hw_park(long milliseconds, const hw_word *context) {
  struct hw_siginfo info;
  hw_word alarm = hw_bit(HW_SIGALRM);
  long end = hw_milliseconds() + milliseconds;
  int taken = 0;
  for (long left = milliseconds; left > 0; left = end - hw_milliseconds()) {
    /* The call ignores a fifth argument, but /proc shows it to the watcher. */
    long time[2] = {left / 1000, left % 1000 * 1000000};
    long got = hw_syscall(__NR_rt_sigtimedwait, (long)&alarm, (long)&info, (long)time, 8, (long)context);
    if (got == -HW_EINTR) continue;
    if (got < 0 || (hw_is_request(&info) && info.value & HW_RELEASE)) break;
    if (hw_is_request(&info)) hw_answer(info.value, context);
    else taken = 1;
  }
  return taken;
}

HW_FUNCTION void hw_serve(hw_word request, const hw_word *context) {
  if (request & HW_RELEASE || !hw_answer(request, context)) return;
  if (hw_park(request & HW_BRIEF ? 250 : 10000, context)) hw_call(kill, hw_pid(), HW_SIGALRM, 0, 0);
}

/* hangwatch_alarm. */

static __attribute__((unused)) unsigned hw_limit, hw_dumping, hw_answers;

HW_FUNCTION void hw_set_alarm(unsigned seconds) {
  long timer[4] = {0, 0, (long)seconds, 0};
  hw_call(setitimer, 0, timer, 0, 0);
}

/* Sends a thread's one-line file from /proc, so that even one that masks the signal is in the dump. */
HW_FUNCTION void hw_dump_file(long tid, long dir, const char *name) {
  struct hw_line line;
  char text[256];
  long fd = hw_open(dir, name), size = hw_call(read, fd, text, sizeof text, 0);
  hw_begin(&line, tid, name);
  for (long i = 0; i < size - 1; i++) hw_put_char(&line, text[i]);
  hw_send(&line, 2);
  hw_close(fd);
}

/* Returns how many threads were asked. */
HW_FUNCTION __attribute__((noinline)) unsigned hw_ask_other_threads(void) {
  hw_word entries[64];
  struct hw_siginfo request;
  long size, tasks = hw_open(0, "/proc/self/task");
  unsigned asked = 0;
  for (unsigned i = 0; i < sizeof request; i++) ((volatile char *)&request)[i] = 0;
  request.signo = HW_SIGALRM, request.error = HW_MAGIC, request.code = -1;
  while ((size = hw_call(getdents64, tasks, entries, sizeof entries, 0)) > 0) {
    for (char *entry = (char *)entries; entry < (char *)entries + size; entry += entry[HW_ENTRY_LENGTH]) {
      long tid = hw_entry_number(entry), dir;
      if (!tid) continue;
      dir = hw_open(tasks, entry + HW_ENTRY_NAME);
      hw_dump_file(tid, dir, "comm");
      if (tid != hw_tid()) {
        hw_dump_file(tid, dir, "syscall");
        asked += hw_call(rt_tgsigqueueinfo, hw_pid(), tid, HW_SIGALRM, &request) == 0;
      }
      hw_close(dir);
    }
  }
  hw_close(tasks);
  return asked;
}

HW_FUNCTION void hw_stay(int signo, struct hw_siginfo *info, hw_word *context) {
  (void)signo, (void)info, (void)context;
  hw_unblock(hw_bit(HW_SIGALRM));
  for (;;) hw_sleep(1000);
}

HW_FUNCTION void hw_dump_self(const hw_word *context) {
  hw_dump_registers(2, context);
  hw_unblock(hw_bit(HW_SIGSEGV) | hw_bit(HW_SIGBUS));
  hw_dump_backtrace(2);
}

HW_FUNCTION void hw_on_alarm(int signo, struct hw_siginfo *info, hw_word *context) {
  struct hw_line line;
  unsigned asked;
  if (hw_is_request(info) && info->value) {
    hw_serve(info->value, context);
    return;
  }
  if (hw_is_request(info)) {
    hw_dump_self(context);
    __atomic_add_fetch(&hw_answers, 1, __ATOMIC_SEQ_CST);
    hw_stay(signo, info, context);
  }
  if (!__atomic_exchange_n(&hw_dumping, 1, __ATOMIC_SEQ_CST)) {
    /* A second alarm ends a dump that blocks on a full pipe or a lock, or that walks a smashed stack. */
    hw_set_alarm(5);
    hw_unblock(hw_bit(HW_SIGALRM));
    hw_install(HW_SIGSEGV, hw_stay, 0);
    hw_install(HW_SIGBUS, hw_stay, 0);
    hw_begin(&line, hw_tid(), "alarm");
    hw_put_word(&line, hw_limit);
    hw_put(&line, "(for names and lines, run: hangwatch show THIS-LOG)");
    hw_send(&line, 2);
    asked = hw_ask_other_threads();
    for (int i = 0; i < 200 && __atomic_load_n(&hw_answers, __ATOMIC_SEQ_CST) < asked; i++) hw_sleep(5);
    hw_dump_maps(2);
    hw_dump_self(context);
  }
  hw_call(exit_group, 124, 0, 0, 0);
}

/* Arms the alarm, in place of any earlier one; 0 seconds cancels it. It takes
 * over SIGALRM and alarm(), and needs one thread that does not mask the signal. */
HW_FUNCTION void hangwatch_alarm(unsigned seconds) {
  void *frame;
  hw_try_backtrace(&frame, 1); /* the first call loads libgcc, which a handler must not do */
  hw_limit = seconds;
  hw_install(HW_SIGALRM, hw_on_alarm, 0);
  hw_unblock(hw_bit(HW_SIGALRM));
  hw_set_alarm(seconds);
}

#endif
