//go:build linux

package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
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
	var isEmpty bool
	if r.KernelLog, isEmpty, err = readKernelLog(cmp.Or(append(operands, *path, "/dev/kmsg")...)); err != nil {
		return 0, err
	}
	if isEmpty { // as after "dmesg >FILE" without the right to read it
		r.Gaps = []report.Gap{{Source: "kernel_log", Reason: "the log is empty", Remedy: "check that the command that wrote it succeeded; dmesg may need root"}}
	}
	return gpuErrorStatus(r), f.publisher.Print(r)
}

func readKernelLog(path string) (log report.KernelLog, isEmpty bool, err error) {
	info, err := os.Stat(path)
	isDevice := err == nil && info.Mode()&fs.ModeCharDevice != 0
	if isDevice || path == "/dev/kmsg" {
		follower, err := kmsg.Follow(path)
		if err != nil {
			gap := kmsg.Explain(path, err)
			return log, false, errors.New(gap.Reason + ": " + gap.Remedy)
		}
		defer follower.Close()
		return follower.Log(), false, nil
	}
	in := os.Stdin
	if path != "-" {
		if in, err = os.Open(path); err != nil {
			return log, false, err
		}
		defer in.Close()
	}
	buffered := bufio.NewReader(in)
	_, err = buffered.Peek(1)
	isEmpty = errors.Is(err, io.EOF)
	if log, err = kmsg.Read(buffered); err != nil {
		return log, false, fmt.Errorf("%s: %w", path, err)
	}
	log.Source = in.Name()
	return log, isEmpty, nil
}

func gpuErrorStatus(r *report.Report) int { return min(r.KernelLog.GPUErrors(), 1) }
