// A Go program that blocks in C, on its main thread.
package main

/*
#include <unistd.h>
void doze(void) { while (write(1, "ready\n", 6) > 0) pause(); }
*/
import "C"

func init() { C.doze() }

func main() {}
