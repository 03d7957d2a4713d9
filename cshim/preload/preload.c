/* The shim that hangwatch preloads. It answers a watcher's SIGALRM, and tells
 * the watcher of a crash before the process dies of it.
 *
 * It holds a signal only while the program leaves that signal at its default,
 * and it hides that it does, since runtimes change their ways when they find a
 * handler or a signal stack. It links against nothing, so that it loads under
 * any glibc and under musl. */
#define HANGWATCH_PRELOAD
#include "../hangwatch.h"

#define EXPORT __attribute__((visibility("default")))
#define WEAK extern __attribute__((weak, visibility("default")))

WEAK char **environ;
WEAK void *dlsym(void *, const char *);
WEAK void *_dl_sym(void *, const char *, void *); /* before glibc 2.34, dlsym is in libdl */
WEAK int pthread_key_create(unsigned *, void (*)(void *));
WEAK int pthread_key_delete(unsigned);
WEAK int pthread_setspecific(unsigned, const void *);
WEAK int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
WEAK hw_word getauxval(hw_word);
WEAK int *__errno_location(void);
WEAK hw_word __sanitizer_get_heap_size(void); /* in every sanitizer that follows threads */

/* The Go tests look for this to tell a stale object. */
__attribute__((used)) static const char source_hash[] = SOURCE_HASH;

enum { SIGINT = 2, SIGILL = 4, SIGABRT = 6, SIGFPE = 8, SI_KERNEL = 0x80 };

/* SIGSTKFLT, which nothing sends, is held exactly while SIGALRM is. A watcher
 * sees that in /proc/PID/status, which stays readable when nothing else does. */
enum { MARKER = 16 };

static hw_word watcher;        /* the id of the innermost watcher */
static hw_word terminal_group; /* its process group, if it shares that with the program */
static hw_word ptracer;        /* its pid, if it is no ancestor and Yama must be told */
static hw_word wanted;         /* the signals to hold */
static struct hw_action hidden[32];
static long dying; /* the pid of this process, once one of its threads has crashed */

static void *next(void **cache, const char *name) {
  void *const rtld_next = (void *)-1L;
  void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  if (found) return found;
  found = dlsym ? dlsym(rtld_next, name) : _dl_sym(rtld_next, name, (void *)next);
  __atomic_store_n(cache, found, __ATOMIC_RELAXED);
  return found;
}

/* Signals. */

/* Has the signal delivered again, as it came, once the handler returns. The
 * exit status and the core dump are then what they would have been. */
static void die_by(struct hw_siginfo *info, hw_word *context) {
  struct hw_action by_default = {0, 0, 0, 0};
  hw_call(rt_sigaction, info->signo, &by_default, 0, 8);
  context[HW_SIGNAL_MASK] &= ~hw_bit(info->signo); /* sigsuspend and ppoll unblock it only while they wait */
  if (hw_call(rt_tgsigqueueinfo, hw_pid(), hw_tid(), info->signo, info) < 0)
    hw_call(tgkill, hw_pid(), hw_tid(), info->signo, 0);
}

static void report_crash(const struct hw_siginfo *info, const hw_word *context) {
  struct hw_line line;
  __atomic_store_n(&dying, hw_pid(), __ATOMIC_SEQ_CST);
  long fd = hw_connect(watcher);
  hw_begin(&line, hw_tid(), "crash");
  hw_put_word(&line, (hw_word)info->signo);
  hw_put_word(&line, (unsigned)info->code);
  hw_put_word(&line, info->address);
  int sent = hw_send(&line, fd) && hw_dump_registers(fd, context);
  hw_close(fd);
  if (sent) hw_park(5000, context);
}

/* Other threads run on while a crash is reported, and their exit() must not turn it into a pass. */
__attribute__((destructor)) static void await_death(void) {
  long pid = __atomic_load_n(&dying, __ATOMIC_SEQ_CST);
  if (pid && pid == hw_pid()) hw_sleep(10000);
}

/* Ctrl-C reaches the program and the watcher at once. The watcher takes the
 * stacks and then sends its own SIGINT, so this one is put off. */
static int put_off_interrupt(const struct hw_siginfo *info, const hw_word *context) {
  if (info->code != SI_KERNEL || (hw_word)hw_call(getpgid, 0, 0, 0, 0) != terminal_group) return 0;
  long fd = hw_connect(watcher);
  hw_close(fd);
  if (fd < 0) return 0;
  if ((long)context[HW_FIRST_REGISTER + HW_RESULT_REGISTER] != -HW_EINTR) return 1;
  /* Returning would let the program run on past the call that was cut short. */
  hw_unblock(hw_bit(SIGINT));
  hw_sleep(5000);
  return 0;
}

/* A program that gets round the hiding, as ctypes does, can save our handler and put it back
 * with signal(). It is then called without the siginfo and the context. */
static int lacks_siginfo(int signo) {
  enum { SA_SIGINFO = 4 };
  struct hw_action now = {0, 0, 0, 0};
  hw_call(rt_sigaction, signo, 0, &now, 8);
  return !(now.flags & SA_SIGINFO) && now.handler;
}

static void on_signal(int signo, struct hw_siginfo *info, hw_word *context) {
  if (lacks_siginfo(signo)) {
    hw_call(rt_sigaction, signo, &hidden[signo & 31], 0, 8);
    hw_call(tgkill, hw_pid(), hw_tid(), signo, 0);
    return;
  }
  if (hw_is_request(info)) {
    hw_serve(info->value, context);
    return;
  }
  if (signo == SIGINT && put_off_interrupt(info, context)) return;
  if (signo != SIGINT && signo != HW_SIGALRM && signo != MARKER) report_crash(info, context);
  die_by(info, context);
}

static int is_ours(hw_word handler) { return handler == (hw_word)on_signal; }

static hw_word handler_of(int signo) {
  struct hw_action now = {0, 0, 0, 0};
  hw_call(rt_sigaction, signo, 0, &now, 8);
  return now.handler;
}

/* Takes the signal if it is at its default, and says whether it is now ours. */
static int hold(int signo) {
  struct hw_action old = {handler_of(signo), 0, 0, 0};
  if (old.handler) return is_ours(old.handler);
  hw_install(signo, on_signal, &old);
  if (old.handler) hw_call(rt_sigaction, signo, &old, 0, 8); /* another thread came between */
  else hidden[signo] = old;
  return !old.handler;
}

static void before_change(int signo) {
  if (signo == HW_SIGALRM && is_ours(handler_of(MARKER))) hw_call(rt_sigaction, MARKER, &hidden[MARKER], 0, 8);
}

static void after_change(int signo) {
  if (signo < 1 || signo > 31 || !(wanted & hw_bit(signo))) return;
  if (hold(signo) && signo == HW_SIGALRM) hold(MARKER);
}

/* struct sigaction as glibc and musl lay it out. */
struct libc_action {
  hw_word handler, mask[16];
  int flags;
  hw_word restorer;
};

static void *next_sigaction, *next_signal, *next_pthread_create;

EXPORT int sigaction(int signo, const struct libc_action *action, struct libc_action *old) {
  __typeof__(sigaction) *real = next(&next_sigaction, "sigaction");
  if (action) before_change(signo);
  int result = real(signo, action, old);
  if (result == 0 && old && is_ours(old->handler)) {
    const struct hw_action *shown = &hidden[signo & 31];
    old->handler = 0, old->flags = (int)shown->flags, old->mask[0] = shown->mask, old->restorer = shown->restorer;
  }
  if (action) after_change(signo);
  return result;
}

static hw_word change(void **cache, const char *name, int signo, hw_word handler) {
  hw_word (*real)(int, hw_word) = next(cache, name);
  before_change(signo);
  hw_word old = real(signo, handler);
  after_change(signo);
  return is_ours(old) ? 0 : old;
}

EXPORT hw_word signal(int signo, hw_word handler) { return change(&next_signal, "signal", signo, handler); }

#define LIKE_SIGNAL(name)                           \
  EXPORT hw_word name(int signo, hw_word handler) { \
    static void *cache;                             \
    return change(&cache, #name, signo, handler);   \
  }
LIKE_SIGNAL(bsd_signal)
LIKE_SIGNAL(sysv_signal)
LIKE_SIGNAL(__sysv_signal)
LIKE_SIGNAL(sigset)

/* Signal stacks, without which a stack overflow could not be reported. */

/* The odd size is how ours is told from the program's. */
enum { STACK_MAPPING = 256 * 1024, STACK_SIZE = STACK_MAPPING - 48, SS_ONSTACK = 1, SS_DISABLE = 2 };

struct signal_stack {
  void *base;
  int flags;
  hw_word size;
};

static void *map_stack(void) {
  enum { read_write = 3, private_anonymous_noreserve = 0x4022 };
  long base = hw_syscall(__NR_mmap, 0, STACK_MAPPING, read_write, private_anonymous_noreserve, -1);
  return base < 0 ? 0 : (void *)base;
}

static void use_stack(void *base) {
  struct signal_stack now = {0, 0, 0}, ours = {base, 0, STACK_SIZE};
  hw_call(sigaltstack, 0, &now, 0, 0);
  if (base && now.flags & SS_DISABLE) hw_call(sigaltstack, &ours, 0, 0, 0);
}

static void drop_stack(void *base) {
  struct signal_stack now = {0, 0, 0}, none = {0, SS_DISABLE, 0};
  hw_call(sigaltstack, 0, &now, 0, 0);
  if (now.base != base || hw_call(sigaltstack, &none, 0, 0, 0) == 0) hw_call(munmap, base, STACK_MAPPING, 0, 0);
}

static void *next_sigaltstack;

EXPORT int sigaltstack(const struct signal_stack *stack, struct signal_stack *old) {
  __typeof__(sigaltstack) *real = next(&next_sigaltstack, "sigaltstack");
  int result = real(stack, old);
  if (result == 0 && old && old->size == STACK_SIZE) old->base = 0, old->flags = SS_DISABLE, old->size = 0;
  return result;
}

/* A signal that finds no room on the program's own signal stack becomes a
 * SIGSEGV. Rust's handler, for one, aborts on a stack of 8 KiB. */
static hw_word room_needed;

static __attribute__((noinline)) void give_up_if_cramped(int signo) {
  struct signal_stack now = {0, SS_DISABLE, 0};
  if (signo < 1 || signo > 31 || !(wanted & hw_bit(signo))) return;
  hw_call(sigaltstack, 0, &now, 0, 0);
  hw_word room = now.flags & SS_ONSTACK ? (hw_word)&now - (hw_word)now.base : now.size;
  if (!(now.flags & SS_DISABLE) && room < room_needed && is_ours(handler_of(signo)))
    hw_call(rt_sigaction, signo, &hidden[signo], 0, 8);
}

static void *next_raise, *next_abort;

EXPORT int raise(int signo) {
  __typeof__(raise) *real = next(&next_raise, "raise");
  give_up_if_cramped(signo);
  return real(signo);
}

/* It is declared to return so that it ends in a tail call, and leaves no frame in a core dump. */
EXPORT void abort(void) {
  void (*real)(void) = next(&next_abort, "abort");
  give_up_if_cramped(SIGABRT);
  real();
}

/* A new thread's work waits for it at the base of its signal stack. */
struct thread_start {
  void *(*routine)(void *);
  void *argument;
};

static unsigned stack_key; /* plus one, so that 0 means none yet */

static __attribute__((noinline)) int have_stack_key(void) {
  unsigned key, none = 0;
  if (__atomic_load_n(&stack_key, __ATOMIC_ACQUIRE)) return 1;
  if (pthread_key_create(&key, drop_stack)) return 0;
  if (!__atomic_compare_exchange_n(&stack_key, &none, key + 1, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    pthread_key_delete(key);
  return 1;
}

static __attribute__((noinline)) void adopt_stack(void *base) {
  use_stack(base);
  pthread_setspecific(__atomic_load_n(&stack_key, __ATOMIC_ACQUIRE) - 1, base);
}

/* It ends in a tail call, so it leaves no frame in the thread's stack. */
static void *start_thread(void *base) {
  struct thread_start start = *(struct thread_start *)base;
  adopt_stack(base);
  return start.routine(start.argument);
}

/* Only programs linked against glibc 2.34 or later bind to this version.
 * Before it, libpthread may be loaded where the real function cannot be found. */
__asm__(".symver create_thread, pthread_create@GLIBC_2.34");
EXPORT int create_thread(hw_word *thread, const void *attributes, void *(*routine)(void *), void *argument) {
  __typeof__(create_thread) *real = next(&next_pthread_create, "pthread_create");
  struct thread_start *start = wanted && !__sanitizer_get_heap_size && have_stack_key() ? map_stack() : 0;
  if (!start) return real(thread, attributes, routine, argument);
  start->routine = routine, start->argument = argument;
  int error = real(thread, attributes, start_thread, start);
  if (error) hw_call(munmap, start, STACK_MAPPING, 0, 0);
  return error;
}

/* AddressSanitizer refuses to come second. ASAN_OPTIONS says so too, but a test may replace that. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* Start-up. */

/* Returns what follows the prefix, or 0 if the text does not start with it. */
static char *after(const char *prefix, char *text) {
  while (*prefix)
    if (*prefix++ != *text++) return 0;
  return text;
}

/* Names are given with their '='. */
static char **find_variable(const char *name) {
  for (char **entry = environ; entry && *entry; entry++)
    if (after(name, *entry)) return entry;
  return 0;
}

/* Returns the last hex number in the variable. */
static hw_word from_environment(const char *name) {
  char **entry = find_variable(name);
  hw_word value = 0;
  for (const char *c = entry ? after(name, *entry) : ""; *c; c++)
    value = *c == ',' ? 0 : value * 16 + (hw_word)(*c <= '9' ? *c - '0' : *c - 'a' + 10);
  return value;
}

static char *search(char *text, const char *part) {
  for (; *text; text++)
    if (after(part, text)) return text;
  return 0;
}

/* The names are those of rank.IsLauncher, and ssh. */
static int is_launcher(void) {
  enum { PR_GET_NAME = 16 };
  static const char launchers[][16] = {"mpiexec", "mpirun", "orterun", "prterun",         "oshrun", "srun",  "sbatch", "salloc",
                                       "aprun",   "jsrun",  "flux",    "hydra_pmi_proxy", "orted",  "prted", "ssh"};
  char name[16] = "";
  hw_call(prctl, PR_GET_NAME, name, 0, 0);
  for (unsigned i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    const char *rest = after(launchers[i], name);
    if (rest && (!*rest || *rest == '.')) return 1;
  }
  return 0;
}

static int separates(char c) { return c == ':' || c == ' '; }

/* Takes this file out of LD_PRELOAD, since the loader complains on machines that lack it. */
static void leave_preload(char **entry) {
  char *list = after("LD_PRELOAD=", *entry), *start = search(list, "/hangwatch-shim-"), *end = start;
  if (!start) return;
  while (start > list && !separates(start[-1])) start--;
  while (*end && !separates(*end)) end++;
  if (*end) end++;
  else if (start > list) start--;
  while (*start) *start++ = *end ? *end++ : 0;
  if (!*list)
    for (; *entry; entry++) entry[0] = entry[1];
}

static void name_ptracer(void) {
  enum { PR_SET_PTRACER = 0x59616d61 };
  hw_call(prctl, PR_SET_PTRACER, ptracer, 0, 0);
}

__attribute__((constructor)) static void start_shim(void) {
  if (!dlsym && !_dl_sym) return; /* no libc, as in a position-independent Go program */

  /* A lookup takes the loader's lock, so the common ones are done now. */
  next(&next_sigaction, "sigaction");
  next(&next_signal, "signal");
  next(&next_sigaltstack, "sigaltstack");
  next(&next_raise, "raise");
  next(&next_abort, "abort");
  if (dlsym && pthread_setspecific) next(&next_pthread_create, "pthread_create");

  if ((ptracer = from_environment("HANGWATCH_PTRACER="))) {
    name_ptracer();
    if (__register_atfork) __register_atfork(0, 0, name_ptracer, 0);
  }
  char **preload = find_variable("LD_PRELOAD=");
  if (preload && search(*preload, "/vgpreload_")) return; /* Valgrind takes a fault that is sent again for its own */
  if (preload && is_launcher()) leave_preload(preload);
  if (!(watcher = from_environment("HANGWATCH_WATCHERS="))) return;

  enum { AT_MINSIGSTKSZ = 51, usual_frame = 5120, our_frames = 3072 };
  int saved = *__errno_location(); /* getauxval sets it on kernels that do not tell */
  hw_word frame = getauxval ? getauxval(AT_MINSIGSTKSZ) : 0;
  *__errno_location() = saved;
  room_needed = (frame ? frame : usual_frame) + our_frames;
  terminal_group = from_environment("HANGWATCH_TERMINAL=");
  wanted = hw_bit(HW_SIGALRM) | hw_bit(HW_SIGSEGV) | hw_bit(HW_SIGBUS) | hw_bit(SIGILL) | hw_bit(SIGFPE) |
           hw_bit(SIGABRT) | (terminal_group ? hw_bit(SIGINT) : 0);
  use_stack(map_stack());
  for (int signo = 1; signo < 32; signo++) after_change(signo);
}
