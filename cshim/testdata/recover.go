// Recovers from a fault, takes a signal and ends a thread, all of which rest on the runtime's handlers.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

func main() {
	recovered := make(chan any)
	go func() {
		runtime.LockOSThread()
		defer func() { recovered <- recover() }()
		var nowhere *int
		*nowhere = 1
	}()
	fmt.Println(<-recovered)

	alarms := make(chan os.Signal, 1)
	signal.Notify(alarms, syscall.SIGALRM)
	_ = syscall.Kill(os.Getpid(), syscall.SIGALRM)
	fmt.Println(<-alarms)
}
