/* Holds a crashing process while the watcher reads it.
 *
 * Without the shim a crash ends all threads at once. So the others are frozen
 * first: else one could exit with status 0, exec, or print that all is well. */

/* Both libcs keep this signal for themselves, and let no program block it. */
enum { FREEZE_SIGNAL = 33 };

enum { CRASH_MILLISECONDS = 5000, FREEZE_MILLISECONDS = 50 };

WEAK char __libc_single_threaded; /* since glibc 2.32 */

static long dying;      /* the pid of this process, once one of its threads has crashed */
static unsigned frozen; /* how many of its threads have stopped since */

enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

/* A fork or a vfork child may have been the one to set it. */
static int is_dying(void) {
  long pid = __atomic_load_n(&dying, __ATOMIC_SEQ_CST);
  return pid && pid == hw_pid();
}

/* It returns only if the crash does not kill, as when a debugger drops the signal. */
static void stay_frozen(const hw_word *context) {
  long end = hw_milliseconds() + 2 * CRASH_MILLISECONDS;
  __atomic_add_fetch(&frozen, 1, __ATOMIC_SEQ_CST);
  hw_call(futex, &frozen, FUTEX_WAKE_PRIVATE, 1, 0);
  for (long left; (left = end - hw_milliseconds()) > 0;) hw_park(left, context);
}

static void on_freeze(int signo, struct hw_siginfo *info, hw_word *context) {
  (void)signo, (void)info;
  if (is_dying()) stay_frozen(context);
}

/* Returns how many other threads were signalled, or -1 if /proc does not list this process's threads. */
static __attribute__((noinline)) int signal_other_threads(void) {
  hw_word entries[64];
  long size, pid = hw_pid(), own = hw_tid(), tasks = hw_open(0, "/proc/self/task");
  int signalled = 0, listed = 0;
  while ((size = hw_call(getdents64, tasks, entries, sizeof entries, 0)) > 0) {
    for (char *entry = (char *)entries; entry < (char *)entries + size; entry += entry[HW_ENTRY_LENGTH]) {
      long tid = hw_entry_number(entry);
      if (tid == own) listed = 1;
      else if (tid) signalled += hw_call(tgkill, pid, tid, FREEZE_SIGNAL, 0) == 0;
    }
  }
  hw_close(tasks);
  return listed ? signalled : -1;
}

/* A thread in the kernel may be late, but takes the signal before it runs again. */
static void await_frozen(unsigned count) {
  long end = hw_milliseconds() + FREEZE_MILLISECONDS, pause[2] = {0, 5000000};
  for (unsigned now; (now = __atomic_load_n(&frozen, __ATOMIC_SEQ_CST)) < count && hw_milliseconds() < end;)
    hw_call(futex, &frozen, FUTEX_WAIT_PRIVATE, now, pause);
}

/* Says whether no other thread can run on. */
static int freeze_other_threads(void) {
  enum { most_rounds = 8 };
  if (&__libc_single_threaded && __libc_single_threaded) return 1;
  __atomic_store_n(&frozen, 0, __ATOMIC_SEQ_CST);
  hw_install(FREEZE_SIGNAL, on_freeze, 0);
  if (hw_tid() != hw_pid()) hw_call(tgkill, hw_pid(), hw_pid(), FREEZE_SIGNAL, 0); /* the likeliest to exit */
  /* Threads may have been starting meanwhile, so it goes on until a round finds no change. */
  for (int round = 0, before = 0; round < most_rounds; round++) {
    int count = signal_other_threads();
    if (count < 0 || count == before) return count >= 0;
    await_frozen((unsigned)(before = count));
  }
  return 0;
}

static __attribute__((noinline)) int announce_crash(const struct hw_siginfo *info, const hw_word *context) {
  struct hw_line line;
  long fd = hw_connect(watcher);
  hw_begin(&line, hw_tid(), "crash");
  hw_put_word(&line, (hw_word)info->signo);
  hw_put_word(&line, (unsigned)info->code);
  hw_put_word(&line, info->address);
  int sent = hw_send(&line, fd) && hw_dump_registers(fd, context);
  hw_close(fd);
  return sent;
}

/* The first crash decides the status. Where the other threads cannot be frozen, it goes unreported. */
static void report_crash(const struct hw_siginfo *info, const hw_word *context) {
  long pid = hw_pid();
  if (__atomic_exchange_n(&dying, pid, __ATOMIC_SEQ_CST) == pid) stay_frozen(context);
  else if (freeze_other_threads() && announce_crash(info, context)) hw_park(CRASH_MILLISECONDS, context);
}

/* Signalling hundreds of threads takes milliseconds. Until it has its signal, a thread is stopped at the ways out. */
__attribute__((destructor, noinline)) static void await_death(void) {
  if (is_dying()) hw_sleep(2 * CRASH_MILLISECONDS);
}

#define WAY_OUT(name)                                                       \
  EXPORT long leave_by_##name(long a, long b, long c) __asm__(#name);       \
  EXPORT long leave_by_##name(long a, long b, long c) { /* or fewer */      \
    await_gpu_dump(0);                                                      \
    await_death();                                                          \
    return NEXT_AS(leave_by_##name, #name)(a, b, c);                        \
  }
WAY_OUT(_exit)
WAY_OUT(_Exit)
WAY_OUT(execve)
WAY_OUT(execv)
WAY_OUT(execvp)
WAY_OUT(execvpe)
WAY_OUT(fexecve)

/* A list of arguments cannot be passed on, so it becomes a vector. execle's environment follows its end. */
#define LIKE_EXECL(name, with_vector, has_environment)                                          \
  EXPORT long name(long path, long first, ...) {                                                \
    __builtin_va_list list;                                                                     \
    long count = 1;                                                                             \
    __builtin_va_start(list, first);                                                            \
    for (long word = first; word; word = __builtin_va_arg(list, long)) count++;                 \
    long environment = has_environment ? __builtin_va_arg(list, long) : 0, vector[count];       \
    __builtin_va_end(list);                                                                     \
    __builtin_va_start(list, first);                                                            \
    for (long i = 0; i < count; i++) vector[i] = i ? __builtin_va_arg(list, long) : first;      \
    __builtin_va_end(list);                                                                     \
    await_death();                                                                              \
    return NEXT_AS(leave_by_##with_vector, #with_vector)(path, (long)vector, environment);      \
  }
LIKE_EXECL(execl, execv, 0)
LIKE_EXECL(execlp, execvp, 0)
LIKE_EXECL(execle, execve, 1)
