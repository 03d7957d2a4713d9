//go:build linux

package main

import (
	"context"
	"os"

	"github.com/hangwatch/hangwatch/internal/run/doctor"
)

func examine(args []string) (int, error) {
	f, opts := newFlags(os.Stdout), doctor.Options{Reader: []string{"/proc/self/exe", copyCommand}}
	f.StringVar(&opts.KernelLog, "kmsg", "", "")
	f.StringVar(&opts.Sysfs, "sysfs", "", "")
	operands, err := f.operands(args)
	if err != nil {
		return 0, err
	}
	if len(operands) > 0 {
		return 0, usageError("doctor takes only flags")
	}
	if err := checkPaths(opts.KernelLog, opts.Sysfs); err != nil {
		return 0, err
	}
	r := doctor.Examine(context.Background(), opts)
	return gpuErrorStatus(r), f.publisher.Print(r)
}
