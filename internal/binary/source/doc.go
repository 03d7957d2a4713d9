// Package source reads the watched program's source files, where they are at hand.
package source
