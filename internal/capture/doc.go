// Package capture takes the stacks of a process tree, and what its threads wait for.
//
// It first reads all that can be read unnoticed. Only then does it hold the
// threads that are running, or whose stacks need more registers than /proc
// gives: by ptrace, else through the shim, else with SIGSTOP.
package capture
