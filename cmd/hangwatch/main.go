//go:build linux

// Every test pays for start-up, and nothing here needs these two services of the runtime.
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0

// Hangwatch runs a command under a time limit and, if it hangs, says where, why
// and which thread is to blame. See "hangwatch --help".
package main

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"github.com/hangwatch/hangwatch/internal/system/threads"
)

// The statuses of GNU timeout.
const (
	exitFailure   = 125
	exitCannotRun = 126
	exitNotFound  = 127
)

//go:embed help.txt
var help string

// version is set by the release build.
var version string

// copyCommand is a subcommand for hangwatch's own use, which copies stdin to stdout.
const copyCommand = "internal-copy"

// An exitError ends hangwatch with a status other than exitFailure.
type exitError struct {
	error
	status int
}

func main() {
	status, err := dispatch(os.Args[1:])
	var exit exitError
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(help)
		status = 0
	case errors.As(err, &exit):
		fmt.Fprintln(os.Stderr, "hangwatch:", err)
		status = exit.status
	case err != nil:
		fmt.Fprintln(os.Stderr, "hangwatch:", err)
		status = exitFailure
	}
	os.Exit(status)
}

func dispatch(args []string) (int, error) {
	if len(args) > 0 {
		switch args[0] {
		case "attach":
			return attach(args[1:])
		case "show":
			return show(args[1:])
		case "kmsg":
			return kernelLog(args[1:])
		case "doctor":
			return examine(args[1:])
		case pytestCommand:
			threads.Reserve(true)
			return watchPytest(args[1:])
		case copyCommand:
			_, _ = io.Copy(os.Stdout, os.Stdin)
			return 0, nil
		}
	}
	return run(args)
}

func versionText() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return "hangwatch " + info.Main.Version
	}
	return "hangwatch " + version
}
