//go:build !linux

package module

import (
	"errors"
	"io/fs"
)

func identify(fs.FileInfo) identity { return identity{} }

func (identity) device() string { return "" }

func mapFile(string, identity) ([]byte, error) { return nil, errors.ErrUnsupported }

func unmapFile([]byte) {}
