// Two goroutines pass a value to and fro without end, each through two different calls.
package main

import "fmt"

//go:noinline
func give(c chan int) { c <- 1 }

//go:noinline
func take(c chan int) { <-c }

func serve(c chan int) {
	for {
		take(c)
		give(c)
	}
}

func main() {
	c := make(chan int)
	go serve(c)
	give(c)
	take(c)
	fmt.Print("\f")
	for {
		give(c)
		take(c)
	}
}
