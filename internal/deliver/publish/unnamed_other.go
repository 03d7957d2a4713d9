//go:build !linux

package publish

import (
	"errors"
	"os"
)

func createUnnamed(string) (*os.File, func() error, error) { return nil, nil, errors.ErrUnsupported }
