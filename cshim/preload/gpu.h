/* Keeps a process alive for a moment at its exit, under --gpu-dump alone.
 *
 * Armed for dumps, NVIDIA's driver hides a fault from the program, and needs
 * about 50 ms to begin the dump that tells hangwatch of it. A process that left
 * sooner would pass although its last kernel had faulted. */

WEAK int __cxa_thread_atexit_impl(void (*)(void *), void *, void *); /* glibc 2.18 */

enum { GPU_DUMP_MILLISECONDS = 300, PID_DIGITS = 10 };

/* The path of a process's pipe for dump requests, up to its pid; empty if hangwatch has armed none. */
static char gpu_pipe[512];

/* The driver makes that pipe when a process starts CUDA. */
static int has_started_cuda(void) {
  enum { AT_FDCWD = -100 };
  char path[sizeof gpu_pipe + PID_DIGITS], *end = path;
  for (const char *c = gpu_pipe; *c; c++) *end++ = *c;
  long pid = hw_pid();
  for (long rest = pid; rest; rest /= 10) end++;
  for (*end = 0; pid; pid /= 10) *--end = (char)('0' + pid % 10);
  return hw_call(faccessat, AT_FDCWD, path, 0, 0) == 0;
}

static __attribute__((noinline)) void await_gpu_dump(void *unused) {
  (void)unused;
  if (*gpu_pipe && has_started_cuda()) hw_sleep(GPU_DUMP_MILLISECONDS);
}

/* pattern is the value of CUDA_COREDUMP_PIPE, which ends in %p. */
static void await_gpu_dump_at_exit(const char *pattern) {
  unsigned length = 0;
  while (pattern[length] && pattern[length] != '%') length++;
  if (length >= sizeof gpu_pipe) return;
  for (unsigned i = 0; i < length; i++) gpu_pipe[i] = pattern[i];
  /* exit runs a thread's destructors first, and then the handlers with which CUDA shuts down. */
  if (__cxa_thread_atexit_impl) __cxa_thread_atexit_impl(await_gpu_dump, 0, gpu_pipe);
}
