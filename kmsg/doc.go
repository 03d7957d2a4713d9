// Package kmsg picks GPU errors, hung tasks and OOM kills out of the Linux
// kernel's log, and says what each means and who is likely to blame.
//
// [Follow] watches the live log around a run, and [Read] takes a saved one.
// Both fold floods into counts and use bounded memory. docs/kernel-log.md
// lists the classes and the limits.
package kmsg
