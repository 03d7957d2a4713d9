// Parks goroutines in waits of many kinds. On each line of input it prints the
// address of a channel and the runtime's own traceback, then a form feed.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
)

var never, other = make(chan int), make(chan int)

func receive() { <-never }

func send() { make(chan int) <- 1 }

func choose() {
	select {
	case <-never:
	case <-other:
	}
}

func lock() {
	var mu sync.Mutex
	mu.Lock()
	mu.Lock()
}

func sleep() { time.Sleep(time.Hour) }

func finalize(*[64]byte) { receive() }

func main() {
	if len(os.Args) > 1 {
		crowd, _ := strconv.Atoi(os.Args[1])
		for i := 0; i < crowd; i++ {
			go receive()
		}
	}
	ended := make(chan int)
	go func() { close(ended) }()
	<-ended
	runtime.SetFinalizer(new([64]byte), finalize)
	runtime.GC()
	go receive()
	go send()
	go choose()
	go lock()
	go sleep()
	serve()
}

func serve() {
	buf := make([]byte, 1<<16)
	for {
		if _, err := os.Stdin.Read(buf); err != nil {
			return
		}
		fmt.Printf("%p\n%s\f", never, buf[:runtime.Stack(buf, true)])
	}
}
