//go:build linux

package gpu

import (
	"context"

	"github.com/hangwatch/hangwatch/report"
)

// Options says where to look for GPUs.
type Options struct {
	Sysfs, Proc string
	Open        []string
	AskTools    bool
}

// Devices describes the machine's GPUs.
func Devices(context.Context, Options) ([]report.Device, []report.Gap) { return nil, nil }
