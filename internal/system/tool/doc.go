// Package tool runs a vendor's tool or a user's hook, either of which may hang
// on a sick GPU, so that it can neither hold up a report nor outlive it.
package tool
