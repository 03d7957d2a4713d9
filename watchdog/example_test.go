//go:build linux

package watchdog_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"time"

	"github.com/hangwatch/hangwatch/watchdog"
)

func ExampleRun() {
	cmd := exec.Command("sleep", "3600")
	err := watchdog.Run(context.Background(), cmd, watchdog.Config{Timeout: 500 * time.Millisecond})

	var hang *watchdog.HangError
	if errors.As(err, &hang) {
		// hang.Error() is the whole text report.
		fmt.Println(hang.Report.Outcome, hang.Report.ExitCode, hang.Report.Processes[0].Argv)
	}
	// Output: timeout 124 [sleep 3600]
}

func ExampleInspect() {
	cmd := exec.Command("sleep", "3600")
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	rep, err := watchdog.Inspect(context.Background(), cmd.Process.Pid)
	_ = cmd.Process.Kill() // it has gone on running
	_ = cmd.Wait()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(rep.Outcome, rep.Processes[0].Threads[0].Name)
	// Output: snapshot sleep
}
