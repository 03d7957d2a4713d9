/* Holds signals while the program leaves them at their default, and hides that. */

enum { SIGINT = 2, SIGILL = 4, SIGABRT = 6, SIGFPE = 8, SI_KERNEL = 0x80 };

/* SIGSTKFLT, which nothing sends, is held exactly while SIGALRM is. A watcher
 * sees that in /proc/PID/status, which stays readable when nothing else does. */
enum { MARKER = 16 };

static struct hw_action hidden[32]; /* what the program is shown of each held signal */

/* Has the signal delivered again, as it came, once the handler returns. The
 * exit status and the core dump are then what they would have been. */
static void die_by(struct hw_siginfo *info, hw_word *context) {
  struct hw_action by_default = {0, 0, 0, 0};
  hw_call(rt_sigaction, info->signo, &by_default, 0, 8);
  context[HW_SIGNAL_MASK] &= ~hw_bit(info->signo); /* sigsuspend and ppoll unblock it only while they wait */
  if (hw_call(rt_tgsigqueueinfo, hw_pid(), hw_tid(), info->signo, info) < 0)
    hw_call(tgkill, hw_pid(), hw_tid(), info->signo, 0);
}

/* Ctrl-C reaches the program and the watcher at once. The watcher is told that this
 * one is put off: it takes the stacks, and then sends its own SIGINT. */
static __attribute__((noinline)) int put_off_interrupt(const struct hw_siginfo *info, const hw_word *context) {
  struct hw_line line;
  if (info->code != SI_KERNEL || (hw_word)hw_call(getpgid, 0, 0, 0, 0) != terminal_group) return 0;
  long fd = hw_connect(watcher);
  hw_begin(&line, hw_tid(), "interrupt");
  int sent = hw_send(&line, fd);
  hw_close(fd);
  if (!sent) return 0;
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
  if (info->code <= 0 && hw_pid() == 1) return; /* the first process of a namespace ignores what is sent to it */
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

static int is_wanted(int signo) { return signo >= 1 && signo <= 31 && wanted & hw_bit(signo); }

static void give_back(int signo) {
  if (is_ours(handler_of(signo))) hw_call(rt_sigaction, signo, &hidden[signo], 0, 8);
}

static void before_change(int signo) {
  if (signo == HW_SIGALRM && wanted) give_back(MARKER);
}

static void after_change(int signo) {
  if (!is_wanted(signo)) return;
  if (hold(signo) && signo == HW_SIGALRM) hold(MARKER);
}

/* Leaves a signal to the kernel from now on. */
static __attribute__((noinline)) void stop_holding(int signo) {
  if (!is_wanted(signo)) return;
  __atomic_and_fetch(&wanted, ~hw_bit(signo), __ATOMIC_SEQ_CST);
  if (signo == HW_SIGALRM) give_back(MARKER);
  give_back(signo);
}

/* struct sigaction as glibc and musl lay it out. */
struct libc_action {
  hw_word handler, mask[16];
  int flags;
  hw_word restorer;
};

EXPORT int sigaction(int signo, const struct libc_action *action, struct libc_action *old) {
  if (action) before_change(signo);
  int result = NEXT(sigaction)(signo, action, old);
  if (result == 0 && old && is_ours(old->handler)) {
    const struct hw_action *shown = &hidden[signo & 31];
    old->handler = 0, old->flags = (int)shown->flags, old->mask[0] = shown->mask, old->restorer = shown->restorer;
  }
  if (action) after_change(signo);
  return result;
}

static hw_word change(hw_word (*real)(int, hw_word), int signo, hw_word handler) {
  before_change(signo);
  hw_word old = real(signo, handler);
  after_change(signo);
  return is_ours(old) ? 0 : old;
}

#define LIKE_SIGNAL(name) \
  EXPORT hw_word name(int signo, hw_word handler) { return change(NEXT(name), signo, handler); }
LIKE_SIGNAL(signal)
LIKE_SIGNAL(bsd_signal)
LIKE_SIGNAL(sysv_signal)
LIKE_SIGNAL(__sysv_signal)
LIKE_SIGNAL(sigset)

/* At their default these kill as they are sent. A handler, on another thread, would let the sender run on. */
EXPORT int kill(int pid, int signo) {
  int kills_at_once = signo == HW_SIGALRM || signo == SIGINT;
  if (kills_at_once && is_wanted(signo)) {
    if (pid == 0 || pid == hw_pid() || pid == -hw_call(getpgid, 0, 0, 0, 0)) stop_holding(signo);
  }
  return NEXT(kill)(pid, signo);
}

/* A program that filters its own system calls could be killed for those of a handler.
 * It calls one of these first, unless it is privileged and makes the raw call. */
EXPORT int prctl(int option, hw_word a, hw_word b, hw_word c, hw_word d) {
  enum { PR_SET_SECCOMP = 22, PR_SET_NO_NEW_PRIVS = 38 };
  if (option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS)
    for (int signo = 1; signo < 32; signo++) stop_holding(signo);
  return NEXT(prctl)(option, a, b, c, d);
}
