//go:build linux

package main

import (
	"os"
	"os/exec"
	"slices"

	"github.com/hangwatch/hangwatch/internal/run/pytestwatch"
)

// pytestCommand is a subcommand for the pytest plugin's own use. Its stdin is a socket to the plugin.
const pytestCommand = "internal-pytest"

// watchPytest starts the watcher and exits, so that the watcher is no child for a test to wait for.
func watchPytest(args []string) (int, error) {
	const detached = "detached"
	if slices.Contains(args, detached) {
		return 0, pytestwatch.Serve(os.Stdin)
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	watcher := exec.Command(self, pytestCommand, detached)
	watcher.Stdin, watcher.Stderr = os.Stdin, os.Stderr
	return 0, watcher.Start()
}
