// Waits for input in C, which it reaches in the way that its argument names.
package main

/*
#include <pthread.h>
#include <unistd.h>
void callback(void);
void nothing(void);
__attribute__((noipa)) static int wait_in_c(void) { char c; return read(0, &c, 1) > 0; }
__attribute__((noipa)) static int call_back(void) { callback(); return 0; }
static void *worker(void *arg) { nothing(); wait_in_c(); return arg; }
static void start_worker(void) { pthread_t t; pthread_create(&t, 0, worker, 0); pthread_join(t, 0); }
*/
import "C"

import "os"

func wait() { C.wait_in_c() }

//export callback
func callback() { wait() }

//export nothing
func nothing() {}

func main() {
	switch os.Args[1] {
	case "call":
		wait()
	case "callback":
		C.call_back()
	case "thread":
		C.start_worker()
	}
}
