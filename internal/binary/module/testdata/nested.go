// A Go program that blocks in a call that is inlined.
package main

import "syscall"

func inner(pipe []int) { _, _ = syscall.Read(pipe[0], make([]byte, 1)) }

//go:noinline
func outer(pipe []int) {
	inner(pipe)
	println("woken")
}

func init() {
	pipe := make([]int, 2)
	_ = syscall.Pipe(pipe)
	_, _ = syscall.Write(1, []byte("reads\nready\n"))
	outer(pipe) // init runs on the main thread
}

func main() {}
