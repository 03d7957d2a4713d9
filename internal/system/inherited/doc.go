// Package inherited finds and gives up the descriptors that this process was started with.
// While a wrapper holds them, no lock is freed and no pipe ends when its command closes its own.
package inherited
