// Package gpu reads the state of the machine's GPUs, and knows the environment
// variables and ioctl requests of their runtimes.
package gpu
