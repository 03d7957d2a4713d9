// Package waits works out what a sleeping thread waits for, and who can end the
// wait, from its system call, the memory that the call names and /proc.
package waits
