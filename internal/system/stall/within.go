package stall

import "time"

// Within runs work, and stops waiting for it after limit, as a read of /proc can block.
func Within[T any](limit time.Duration, work func() T) (result T, ok bool) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(limit):
		return result, false
	}
}
