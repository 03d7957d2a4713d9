// Package procfile reads /proc, through prometheus/procfs where that has a reader.
//
// Its own parsers serve two needs. procfs lacks the syscall and stack files, the
// signal masks and tracer in status, a zombie's exit code, and the last pid in
// loadavg. And a poll reads five files for each of up to 10,000 threads, for
// which procfs is too slow: BenchmarkThreadStat compares the two.
package procfile
