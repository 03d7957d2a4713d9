// Package cshim gives a Go program the C stacks of its own threads, which Go's
// tracebacks leave out. It is the cgo form of the shim in hangwatch.h.
//
// C and C++ tests include hangwatch.h directly, and need no Go at all.
package cshim

import (
	"context"
	"os"
	"sync"

	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/report"
)

// The signal's handler belongs to the whole process.
var handlerInUse sync.Mutex

// Inspect is watchdog.Inspect for this process and its descendants, with the
// stacks of threads that are running C code as well. For that it borrows
// SIGALRM for about half a second; an alarm of the program's own is passed on.
// Without cgo there is no C code, and it borrows nothing.
func Inspect(ctx context.Context) (*report.Report, error) {
	handlerInUse.Lock()
	defer handlerInUse.Unlock()
	opts := watch.OptionsOf(ctx)
	opts.OwnShim = borrowAlarm()
	defer returnAlarm()
	return watch.Inspect(ctx, os.Getpid(), opts)
}
