package watch

import (
	"context"
	"os"
	"sync"

	"github.com/hangwatch/hangwatch/report"
)

// alarm is how this process lends its SIGALRM to an inspection of itself.
var alarm struct {
	// The signal's handler belongs to the whole process.
	sync.Mutex
	borrow, giveBack func()
}

// RegisterAlarm is called by package cshim, which has the C handler, when it is built with cgo.
func RegisterAlarm(borrow, giveBack func()) { alarm.borrow, alarm.giveBack = borrow, giveBack }

// InspectSelf is [Inspect] for this process. With a registered alarm it also gets the threads that are running C code.
func InspectSelf(ctx context.Context, opts InspectOptions) (*report.Report, error) {
	alarm.Lock()
	defer alarm.Unlock()
	if opts.OwnShim = alarm.borrow != nil; opts.OwnShim {
		alarm.borrow()
		defer alarm.giveBack()
	}
	return Inspect(ctx, os.Getpid(), opts)
}
