// Package procfile reads the small files of /proc and parses their text.
//
// A snapshot reads five files for each of up to 10,000 threads, so a read is
// three system calls into a reused buffer. prometheus/procfs lacks most of
// these files, and its initialisers alone would exceed the start-up budget.
package procfile
