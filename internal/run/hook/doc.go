// Package hook runs the --on-hang command.
package hook
