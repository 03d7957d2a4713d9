//go:build linux

package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hangwatch/hangwatch/internal/deliver/load"
	"github.com/hangwatch/hangwatch/internal/deliver/publish"
)

// rankTime is how long a rank that its launcher has killed may take to report.
const rankTime = 20 * time.Second

func show(args []string) (int, error) {
	f := newFlags(os.Stdout)
	paths, err := f.operands(args)
	if err != nil {
		return 0, err
	}
	if len(paths) == 0 {
		return 0, usageError("show takes the files to draw, or - for stdin")
	}
	paths, pending := publish.AwaitPending(paths, rankTime)
	if len(paths) == 0 {
		return 0, errors.New(pending[0].Reason)
	}
	r, err := load.Files(context.Background(), paths)
	if err != nil {
		return 0, err
	}
	r.Gaps = append(pending, r.Gaps...)
	return 0, f.publisher.Print(r)
}
