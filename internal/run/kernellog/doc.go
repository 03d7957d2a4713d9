// Package kernellog tells a job's own records in the kernel log from those of other jobs.
package kernellog
