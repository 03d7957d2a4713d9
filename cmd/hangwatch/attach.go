//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/hangwatch/hangwatch/internal/run/watch"
)

// attachGCPercent lets a small snapshot end before the first collection, which would add a tenth to its time.
const attachGCPercent = 400

func attach(args []string) (int, error) {
	f, opts := newFlags(os.Stdout), watch.InspectOptions{Sample: watch.DefaultSample}
	f.duration(&opts.Sample, "sample")
	f.evidence(&opts.Evidence)
	operands, err := f.operands(args)
	if err != nil {
		return 0, err
	}
	if len(operands) != 1 {
		return 0, usageError("attach takes one pid")
	}
	pid, err := strconv.Atoi(operands[0])
	if err != nil {
		return 0, usageError(fmt.Sprintf("%q is not a pid", operands[0]))
	}
	if opts.Capture == "shim" {
		return 0, usageError("attach sends no signal, so it cannot use --capture shim")
	}
	if err := checkPaths(opts.KernelLog, opts.GPU.Sysfs); err != nil {
		return 0, err
	}
	debug.SetGCPercent(attachGCPercent)
	r, err := watch.Inspect(context.Background(), pid, opts)
	if err != nil {
		return 0, err
	}
	return 0, f.publisher.Print(r)
}
