//go:build !linux

package load

import (
	"context"
	"errors"

	"github.com/hangwatch/hangwatch/internal/capture/shim"
	"github.com/hangwatch/hangwatch/report"
)

func fromDumps(context.Context, []*shim.Dump) ([]*report.Report, error) {
	return nil, errors.New("a dump from hangwatch_alarm can be symbolized only on Linux")
}
