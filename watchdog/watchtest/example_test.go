//go:build linux

package watchtest_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/hangwatch/hangwatch/watchdog"
	"github.com/hangwatch/hangwatch/watchdog/watchtest"
)

// An exampleTest stands in for the *testing.T that a test is given, and an example is not.
type exampleTest struct {
	testing.TB
	cleanup func()
}

func (*exampleTest) Name() string       { return "Example" }
func (*exampleTest) Helper()            {}
func (t *exampleTest) Cleanup(f func()) { t.cleanup = f }

func asTest(test func(testing.TB)) {
	t := &exampleTest{cleanup: func() {}}
	test(t)
	t.cleanup()
}

func ExampleGuard() {
	asTest(func(t testing.TB) {
		watchtest.Guard(t, 20*time.Second)
		fmt.Println("a test that finishes in time sees nothing of it")
	})
	// Output: a test that finishes in time sees nothing of it
}

func ExampleRun() {
	asTest(func(t testing.TB) {
		cmd := exec.Command("echo", "all kernels passed")
		cmd.Stdout = os.Stdout
		// A hang fails t with the child's stacks; any other failure is returned.
		if err := watchtest.Run(t, cmd, watchdog.Config{Idle: time.Minute}); err != nil {
			t.Fatal(err)
		}
	})
	// Output: all kernels passed
}
