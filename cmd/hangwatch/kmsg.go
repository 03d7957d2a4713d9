//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/hangwatch/hangwatch/kmsg"
	"github.com/hangwatch/hangwatch/report"
)

func kernelLog(args []string) (int, error) {
	f := newFlags(os.Stdout)
	path := f.String("kmsg", "", "")
	operands, err := f.operands(args)
	if err != nil {
		return 0, err
	}
	if len(operands) > 1 {
		return 0, usageError("kmsg takes at most one file")
	}
	r := &report.Report{Schema: report.Schema, Outcome: report.OutcomeSnapshot}
	if r.KernelLog, err = readKernelLog(cmp.Or(append(operands, *path, "/dev/kmsg")...)); err != nil {
		return 0, err
	}
	return gpuErrorStatus(r), f.publisher.Print(r)
}

func readKernelLog(path string) (log report.KernelLog, err error) {
	if info, err := os.Stat(path); path == "/dev/kmsg" || err == nil && info.Mode()&fs.ModeCharDevice != 0 {
		follower, err := kmsg.Follow(path)
		if err != nil {
			gap := kmsg.Explain(path, err)
			return log, errors.New(gap.Reason + ": " + gap.Remedy)
		}
		defer follower.Close()
		return follower.Log(), nil
	}
	in := os.Stdin
	if path != "-" {
		if in, err = os.Open(path); err != nil {
			return log, err
		}
		defer in.Close()
	}
	if log, err = kmsg.Read(in); err != nil {
		return log, fmt.Errorf("%s: %w", path, err)
	}
	log.Source = in.Name()
	return log, nil
}

func gpuErrorStatus(r *report.Report) int { return min(r.KernelLog.GPUErrors(), 1) }
