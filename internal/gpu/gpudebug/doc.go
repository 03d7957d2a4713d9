// Package gpudebug asks rocgdb or cuda-gdb which kernels a process is running
// on its GPUs, and where their waves are.
package gpudebug
