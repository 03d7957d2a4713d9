// Package group makes the process group that a command runs in, and tells a signal to a whole group from one to this process.
//
// Both need a second process, for which a bare fork does: it costs a fraction of starting a program.
package group
