//go:build !linux

package kmsg

import "errors"

func open(string) (source, error) { return nil, errors.ErrUnsupported }

func isKernelDevice(string) bool { return false }
