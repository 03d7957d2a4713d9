// Takes a read lock twice, with a writer between.
package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

var table sync.RWMutex

//go:noinline
func write() {
	table.Lock()
	defer table.Unlock()
}

//go:noinline
func readAgain() {
	table.RLock()
	defer table.RUnlock()
}

func main() {
	go time.Sleep(time.Hour) // or the runtime would report the deadlock
	table.RLock()
	defer table.RUnlock()
	go write()
	for table.TryRLock() {
		table.RUnlock()
		time.Sleep(time.Millisecond)
	}
	fmt.Fprintln(os.Stderr, "ready")
	readAgain()
}
