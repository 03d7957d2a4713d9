package stall

import "time"

// Within runs work, and stops waiting for it after limit, as a read of /proc can block.
// A panic in work counts as no answer, since the caller could not recover it.
func Within[T any](limit time.Duration, work func() T) (result T, ok bool) {
	done := make(chan T, 1)
	go func() {
		defer close(done)
		defer func() { _ = recover() }()
		done <- work()
	}()
	select {
	case result, ok = <-done:
	case <-time.After(limit):
	}
	return result, ok
}
