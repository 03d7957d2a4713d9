//go:build !linux

package watchtest

// Only Linux lists a process's descendants.
func endChildren() {}
