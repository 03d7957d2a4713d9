// Package guarded holds tests that hang, for the tests of watchtest to run.
package guarded

/*
static volatile int fence;
__attribute__((noipa)) void await_fence(void) { while (!fence) {} }
*/
import "C"

func synchronize() { C.await_fence() }
