//go:build !linux

package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "hangwatch: the command needs Linux; elsewhere, package watchdog enforces a time limit without stacks")
	os.Exit(125)
}
