// Package cshim gives a Go program the C stacks of its own threads, which Go's
// tracebacks leave out. It is the cgo form of the shim in hangwatch.h.
//
// C and C++ tests include hangwatch.h directly, and need no Go at all.
package cshim

import (
	"context"

	"github.com/hangwatch/hangwatch/internal/run/watch"
	"github.com/hangwatch/hangwatch/report"
)

// Inspect is watchdog.Inspect for this process and its descendants, with the
// stacks of threads that are running C code as well. For that it borrows
// SIGALRM for about half a second; an alarm of the program's own is passed on.
// Without cgo there is no C code, and it borrows nothing.
func Inspect(ctx context.Context) (*report.Report, error) {
	return watch.InspectSelf(ctx, watch.InspectOptions{Sample: watch.DefaultSample})
}
