//go:build amd64 || arm64

package group

// cloneAndExit returns the pid of a child that exits at once, or minus an errno. The child touches
// no memory, so it may share ours, which spares the page faults that follow a fork.
func cloneAndExit(flags uintptr) (result int)
