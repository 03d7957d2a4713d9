//go:build !amd64 && !arm64

package group

import "golang.org/x/sys/unix"

func cloneAndExit(uintptr) int { return -int(unix.ENOSYS) }
