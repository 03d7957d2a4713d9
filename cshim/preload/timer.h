/* Notes the program's alarm, of which /proc says nothing. A wait that it will end is no deadlock. */

enum { NEVER_ENDS = -1 };

/* The watcher reads this by its name. */
EXPORT struct {
  long pid; /* a fork inherits the record but not the timer; 0 stands for any process */
  long end; /* as hw_milliseconds gives it; 0 if no timer is set */
} hangwatch_timer;

static __attribute__((noinline)) void note_timer(void) {
  struct {
    long seconds, microseconds;
  } timer[2] = {{0, 0}, {0, 0}}, *interval = &timer[0], *left = &timer[1];
  if (!wanted) { /* the calls below may be forbidden */
    hangwatch_timer.pid = 0, hangwatch_timer.end = NEVER_ENDS;
    return;
  }
  hw_call(getitimer, 0, timer, 0, 0);
  if (!left->seconds && !left->microseconds) {
    hangwatch_timer.end = 0;
    return;
  }
  int repeats = interval->seconds || interval->microseconds;
  hangwatch_timer.pid = hw_pid();
  hangwatch_timer.end = repeats ? NEVER_ENDS : hw_milliseconds() + left->seconds * 1000 + left->microseconds / 1000;
  /* At its default the signal also ends waits in a driver or in vfork, which a handler would sit out. */
  stop_holding(HW_SIGALRM);
}

EXPORT unsigned alarm(unsigned seconds) {
  unsigned left = NEXT(alarm)(seconds);
  note_timer();
  return left;
}

EXPORT unsigned ualarm(unsigned microseconds, unsigned interval) {
  unsigned left = NEXT(ualarm)(microseconds, interval);
  note_timer();
  return left;
}

EXPORT int setitimer(int which, const void *timer, void *old) {
  enum { ITIMER_REAL = 0 }; /* the others stand still while the program waits */
  int result = NEXT(setitimer)(which, timer, old);
  if (which == ITIMER_REAL) note_timer();
  return result;
}
