// Package relay passes a command's output on, live and unchanged, and shows it
// to a scanner on the way.
package relay
