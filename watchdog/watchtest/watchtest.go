// Package watchtest makes a hang in a Go test one failed test, by name, with
// its stacks. [Guard] watches the test's own process, and [Run] a child.
package watchtest

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/hangwatch/hangwatch/watchdog"
)

// reportTime is kept back from the test's deadline, to capture and end a hung child.
const reportTime = 5 * time.Second

// Run is [watchdog.Run] within the test's deadline: it shortens cfg.Timeout so
// that the report comes before "go test -timeout" fires. The zero Config sets
// no other limit.
//
// If the command hangs, Run fails the test with the report and stops it, as
// t.Fatal does; the other tests go on. Otherwise it returns what cmd.Run would.
func Run(t testing.TB, cmd *exec.Cmd, cfg watchdog.Config) error {
	t.Helper()
	if limited, ok := t.(interface{ Deadline() (time.Time, bool) }); ok {
		if deadline, ok := limited.Deadline(); ok {
			left := time.Until(deadline)
			if left = max(left-min(reportTime, left/2), time.Millisecond); cfg.Timeout == 0 || cfg.Timeout > left {
				cfg.Timeout = left
			}
		}
	}
	// Not t.Context, which has ended by the time that a cleanup function runs.
	err := watchdog.Run(context.Background(), cmd, cfg)
	if hang := (*watchdog.HangError)(nil); errors.As(err, &hang) {
		if hang.Report.Test == "" {
			hang.Report.Test = t.Name()
		}
		t.Fatalf("%s hung\n%v", cmd.Path, hang)
	}
	return err
}
