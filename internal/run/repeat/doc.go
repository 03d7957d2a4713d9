// Package repeat runs a flaky command many times and groups its failures.
//
// Each run has a hangwatch process of its own, since a subreaper cannot tell
// which of several runs an orphan came from.
package repeat
