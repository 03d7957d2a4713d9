//go:build linux

package main

import (
	"context"
	"os"

	"github.com/hangwatch/hangwatch/internal/deliver/load"
)

func show(args []string) (int, error) {
	f := newFlags(os.Stdout)
	paths, err := f.operands(args)
	if err != nil {
		return 0, err
	}
	if len(paths) == 0 {
		return 0, usageError("show takes the files to draw, or - for stdin")
	}
	r, err := load.Files(context.Background(), paths)
	if err != nil {
		return 0, err
	}
	return 0, f.publisher.Print(r)
}
