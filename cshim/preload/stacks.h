/* Signal stacks, without which a stack overflow could not be reported.
 *
 * A handler of the program's that asks for SA_ONSTACK without setting a stack
 * runs on ours, and expects the room of a thread's own. Yet mappings of that
 * size would count towards the program's limits. So each starts small and grows
 * as the main stack does, in a slot of addresses far below all other mappings. */

enum { SLOTS = 1024, SLOT_SIZE = 64 << 20, FIRST_SIZE = 64 << 10 };

/* The odd size is how ours is told from the program's. */
enum { STACK_SIZE = SLOT_SIZE - 48, SS_ONSTACK = 1, SS_DISABLE = 2 };

struct signal_stack {
  char *base;
  int flags;
  hw_word size;
};

static char slot_taken[SLOTS];

/* On x86-64 this is 4 TiB below the libraries. */
static char *first_slot(void) {
  hw_word here = (hw_word)slot_taken;
  return (char *)((here - here / 32) & -(hw_word)SLOT_SIZE) - SLOT_SIZE;
}

static void free_slot(char *slot) { __atomic_clear(&slot_taken[(first_slot() - slot) / SLOT_SIZE], __ATOMIC_RELEASE); }

static char *take_slot(void) {
  for (hw_word i = 0; i < SLOTS && i * SLOT_SIZE < (hw_word)first_slot() / 4; i++)
    if (!__atomic_test_and_set(&slot_taken[i], __ATOMIC_ACQUIRE)) return first_slot() - i * SLOT_SIZE;
  return 0;
}

/* Returns the slot of a new stack, or 0 if it would cost the program locked memory or be in its way. */
static char *map_stack(void) {
  enum { read_write = 3, private_anonymous = 0x22, grows_down = 0x100, no_reserve = 0x4000, MADV_DONTNEED = 4 };
  char *slot = __sanitizer_get_heap_size ? 0 : take_slot();
  if (!slot) return 0;
  long place = (long)slot + SLOT_SIZE - FIRST_SIZE;
  long start = hw_syscall(__NR_mmap, place, FIRST_SIZE, read_write, private_anonymous | grows_down | no_reserve, -1);
  if (start == place && hw_call(madvise, start, FIRST_SIZE, MADV_DONTNEED, 0) == 0) return slot; /* it fails after mlockall */
  if (start > 0) hw_call(munmap, start, FIRST_SIZE, 0, 0);
  if (start < 0 || start == place) free_slot(slot); /* else the program has a mapping there */
  return 0;
}

static void unmap_stack(char *slot) {
  char *top = slot + SLOT_SIZE, *bottom = top - FIRST_SIZE, resident;
  /* The kernel keeps a gap below a growing stack, so all that is mapped right below is its own. */
  while (bottom > slot && hw_call(mincore, bottom - page_size, 1, &resident, 0) == 0) bottom -= page_size;
  hw_call(munmap, bottom, top - bottom, 0, 0);
  free_slot(slot);
}

static void use_stack(char *slot) {
  struct signal_stack now = {0, 0, 0}, ours = {slot, 0, STACK_SIZE};
  hw_call(sigaltstack, 0, &now, 0, 0);
  if (slot && now.flags & SS_DISABLE) hw_call(sigaltstack, &ours, 0, 0, 0);
}

static void drop_stack(void *slot) {
  struct signal_stack now = {0, 0, 0}, none = {0, SS_DISABLE, 0};
  if (!wanted) return; /* these calls may be forbidden by now */
  hw_call(sigaltstack, 0, &now, 0, 0);
  if (now.base != slot || hw_call(sigaltstack, &none, 0, 0, 0) == 0) unmap_stack(slot);
}

EXPORT int sigaltstack(const struct signal_stack *stack, struct signal_stack *old) {
  int result = NEXT(sigaltstack)(stack, old);
  if (result == 0 && old && old->size == STACK_SIZE) old->base = 0, old->flags = SS_DISABLE, old->size = 0;
  return result;
}

/* A signal that finds no room on the program's own signal stack becomes a
 * SIGSEGV. Rust's handler, for one, aborts on a stack of 8 KiB. */
static hw_word room_needed;

static __attribute__((noinline)) void give_up_if_cramped(int signo) {
  struct signal_stack now = {0, SS_DISABLE, 0};
  if (!is_wanted(signo)) return;
  hw_call(sigaltstack, 0, &now, 0, 0);
  hw_word room = now.flags & SS_ONSTACK ? (hw_word)&now - (hw_word)now.base : now.size;
  if (!(now.flags & SS_DISABLE) && room < room_needed) give_back(signo);
}

EXPORT int raise(int signo) {
  give_up_if_cramped(signo);
  return NEXT(raise)(signo);
}

/* It is declared to return so that it ends in a tail call, and leaves no frame in a core dump. */
EXPORT void abort(void) {
  give_up_if_cramped(SIGABRT);
  NEXT(abort)();
}

/* A new thread's work waits for it at the top of its signal stack. */
struct thread_start {
  void *(*routine)(void *);
  void *argument;
};

static struct thread_start *start_in(char *slot) { return (struct thread_start *)(slot + SLOT_SIZE) - 1; }

static unsigned stack_key; /* plus one, so that 0 means none yet */

static __attribute__((noinline)) int have_stack_key(void) {
  unsigned key, none = 0;
  if (__atomic_load_n(&stack_key, __ATOMIC_ACQUIRE)) return 1;
  if (pthread_key_create(&key, drop_stack)) return 0;
  if (!__atomic_compare_exchange_n(&stack_key, &none, key + 1, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    pthread_key_delete(key);
  return 1;
}

static __attribute__((noinline)) void adopt_stack(char *slot) {
  use_stack(slot);
  pthread_setspecific(__atomic_load_n(&stack_key, __ATOMIC_ACQUIRE) - 1, slot);
}

/* It ends in a tail call, so it leaves no frame in the thread's stack. */
static void *start_thread(void *slot) {
  struct thread_start start = *start_in(slot);
  adopt_stack(slot);
  return start.routine(start.argument);
}

static int has_limit(int resource) {
  long limits[2] = {-1, -1};
  hw_call(prlimit64, 0, resource, 0, limits);
  return limits[0] != -1;
}

/* Only programs linked against glibc 2.34 or later bind to this version.
 * Before it, libpthread may be loaded where the real function cannot be found. */
__asm__(".symver create_thread, pthread_create@GLIBC_2.34");
EXPORT int create_thread(hw_word *thread, const void *attributes, void *(*routine)(void *), void *argument) {
  enum { RLIMIT_AS = 9 };
  __typeof__(create_thread) *real = NEXT_AS(create_thread, "pthread_create");
  char *slot = wanted && !has_limit(RLIMIT_AS) && have_stack_key() ? map_stack() : 0;
  if (!slot) return real(thread, attributes, routine, argument);
  start_in(slot)->routine = routine, start_in(slot)->argument = argument;
  int error = real(thread, attributes, start_thread, slot);
  if (error) unmap_stack(slot);
  return error;
}
