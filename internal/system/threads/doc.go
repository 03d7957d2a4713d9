// Package threads keeps this process alive when the watched one uses up a limit that they share.
//
// Go's runtime starts a thread whenever it needs one, and dies if that is refused. It never ends
// an idle thread, so those that are started while there is room serve for the rest of the run.
package threads
