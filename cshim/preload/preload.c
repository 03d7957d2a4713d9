/* The shim that hangwatch preloads. It answers a watcher's SIGALRM, and tells
 * the watcher of a crash before the process dies of it.
 *
 * It holds a signal only while the program leaves that signal at its default,
 * and it hides that it does, since runtimes change their ways when they find a
 * handler or a signal stack. It links against nothing, so that it loads under
 * any glibc and under musl. Once started, it takes no lock and allocates
 * nothing, and all its waits have an end. docs/shim.md gives the reasons for its ways. */
#define HANGWATCH_PRELOAD
#include "../hangwatch.h"

#define EXPORT __attribute__((visibility("default")))
#define WEAK extern __attribute__((weak, visibility("default")))

WEAK char **environ;
WEAK int pthread_key_create(unsigned *, void (*)(void *));
WEAK int pthread_key_delete(unsigned);
WEAK int pthread_setspecific(unsigned, const void *);
WEAK int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);
WEAK hw_word getauxval(hw_word);
WEAK int *__errno_location(void);
WEAK hw_word __sanitizer_get_heap_size(void); /* in every sanitizer that follows threads */

/* The Go tests look for this to tell a stale object. */
__attribute__((used)) static const char source_hash[] = SOURCE_HASH;

static hw_word watcher;        /* the id of the innermost watcher */
static hw_word terminal_group; /* its process group, if it shares that with the program */
static hw_word ptracer;        /* its pid, if it is no ancestor and Yama must be told */
static hw_word wanted;         /* the signals to hold */
static hw_word page_size;

/* Returns what follows the prefix, or 0 if the text does not start with it. */
static char *after(const char *prefix, char *text) {
  while (*prefix)
    if (*prefix++ != *text++) return 0;
  return text;
}

/* The parts, each of which uses those before it. */
#include "next.h"
#include "gpu.h"
#include "crash.h"
#include "signals.h"
#include "stacks.h"
#include "timer.h"

/* AddressSanitizer refuses to come second. ASAN_OPTIONS says so too, but a test may replace that. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* Start-up. */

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
  if (!__errno_location) return; /* no libc, as in a position-independent Go program */

  if ((ptracer = from_environment("HANGWATCH_PTRACER="))) {
    name_ptracer();
    if (__register_atfork) __register_atfork(0, 0, name_ptracer, 0);
  }
  char **preload = find_variable("LD_PRELOAD=");
  if (preload && search(*preload, "/vgpreload_")) return; /* Valgrind takes a fault that is sent again for its own */
  if (preload && is_launcher()) leave_preload(preload);
  if (!(watcher = from_environment("HANGWATCH_WATCHERS="))) return;

  enum { AT_PAGESZ = 6, AT_MINSIGSTKSZ = 51, usual_frame = 5120, our_frames = 3072 };
  int saved = *__errno_location(); /* getauxval sets it on kernels that do not tell */
  hw_word frame = getauxval ? getauxval(AT_MINSIGSTKSZ) : 0;
  page_size = getauxval ? getauxval(AT_PAGESZ) : 4096;
  *__errno_location() = saved;
  room_needed = (frame ? frame : usual_frame) + our_frames;
  terminal_group = from_environment("HANGWATCH_TERMINAL=");
  wanted = hw_bit(HW_SIGALRM) | hw_bit(HW_SIGSEGV) | hw_bit(HW_SIGBUS) | hw_bit(SIGILL) | hw_bit(SIGFPE) |
           hw_bit(SIGABRT) | (terminal_group ? hw_bit(SIGINT) : 0);
  use_stack(map_stack());
  for (int signo = 1; signo < 32; signo++) after_change(signo);
  note_timer(); /* one lasts through exec */

  char **pipe = find_variable("CUDA_COREDUMP_PIPE=");
  if (pipe && search(*pipe, "/hangwatch-gpu-dump-")) await_gpu_dump_at_exit(after("CUDA_COREDUMP_PIPE=", *pipe));
}
