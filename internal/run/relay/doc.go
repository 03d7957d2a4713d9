// Package relay shows a command's output to a scanner, and changes as little
// about that output as it can.
//
// A regular file is given to the command and read behind it. A pipe, a socket or
// a writer gets a pipe in front, whose bytes and ends are passed on at once. A
// terminal is given to the command unseen, or gets a pseudo-terminal in front.
package relay
