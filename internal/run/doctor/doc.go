// Package doctor tries every source of evidence on this machine for real.
package doctor
