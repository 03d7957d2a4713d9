//go:build linux

package gpudebug

import (
	"context"

	"github.com/hangwatch/hangwatch/report"
)

// Inspect returns the kernels that a process is running.
func Inspect(context.Context, int, []string) ([]report.Kernel, []report.Gap) { return nil, nil }
