// Package gpuenv knows the environment variables of the GPU runtimes.
package gpuenv
