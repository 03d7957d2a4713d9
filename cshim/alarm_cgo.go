//go:build linux && cgo && (amd64 || arm64)

package cshim

/*
#include "hangwatch.h"

static struct hw_action previous;

static void on_alarm(int signo, struct hw_siginfo *info, hw_word *context) {
  enum { ignored = 1 };
  if (hw_is_request(info)) hw_serve(info->value, context);
  else if (previous.handler > ignored) ((hw_handler *)previous.handler)(signo, info, context);
}

static void borrow_alarm(void) { hw_install(HW_SIGALRM, on_alarm, &previous); }

// A request that comes late goes to Go's own handler, which drops it.
static void return_alarm(void) { hw_call(rt_sigaction, HW_SIGALRM, &previous, 0, 8); }
*/
import "C"

import "github.com/hangwatch/hangwatch/internal/run/watch"

func init() {
	watch.RegisterAlarm(func() { C.borrow_alarm() }, func() { C.return_alarm() })
}
