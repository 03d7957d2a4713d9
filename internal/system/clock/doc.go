// Package clock reads the kernel's clocks, whose values other processes share and package time hides.
package clock
