package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

// Monotonic returns the time on CLOCK_MONOTONIC.
func Monotonic() time.Duration { return read(unix.CLOCK_MONOTONIC) }

// SinceBoot returns the time on CLOCK_BOOTTIME, by which /proc gives the start of a process.
func SinceBoot() time.Duration { return read(unix.CLOCK_BOOTTIME) }

func read(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now)
	return time.Duration(now.Nano())
}
