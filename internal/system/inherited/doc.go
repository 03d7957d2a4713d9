// Package inherited deals with what this process was started with, so that its command finds things as it would unwrapped.
//
// While a wrapper holds inherited descriptors, no lock is freed and no pipe ends when the command closes its own.
// And signals that were ignored would come alive for the command, since Go's runtime takes them over.
package inherited
