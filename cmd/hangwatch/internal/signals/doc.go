// Package signals subscribes to the signals that cancel a run or are passed on to its command.
//
// Go needs two thread switches for each signal, and the command may not start before the last. So the work
// begins while other packages are being initialised. This one imports little, in order to come before them.
package signals
