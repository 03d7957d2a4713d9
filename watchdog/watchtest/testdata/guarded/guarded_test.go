package guarded

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/hangwatch/hangwatch/watchdog"
	"github.com/hangwatch/hangwatch/watchdog/watchtest"
)

const limit = 500 * time.Millisecond

func TestInC(t *testing.T) {
	t.Run("sub", func(t *testing.T) {
		watchtest.Guard(t, limit)
		os.Stdout = nil
		synchronize()
	})
}

func TestBesideBusy(t *testing.T) {
	t.Parallel()
	synchronize()
}

func TestBesideParked(t *testing.T) {
	t.Parallel()
	select {}
}

func TestBesideGuarded(t *testing.T) {
	watchtest.Guard(t, limit)
	t.Parallel()
	awaitReply()
}

//go:noinline
func awaitReply() { <-make(chan int) }

func TestParent(t *testing.T) {
	watchtest.Guard(t, limit)
	t.Run("sub", func(*testing.T) { awaitReply() })
}

func TestChild(t *testing.T) {
	watchtest.Guard(t, limit)
	cmd := exec.Command("sleep", "3600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Println("child", cmd.Process.Pid)
	_ = cmd.Wait()
}

func TestLate(t *testing.T) {
	watchtest.Guard(t, limit)
	time.Sleep(limit + 200*time.Millisecond)
}

func TestTurnQuick(t *testing.T) { watchtest.Guard(t, time.Second) }

func TestTurnPaused(t *testing.T) {
	watchtest.Guard(t, time.Second)
	t.Parallel()
}

func TestTurnHog(*testing.T) { time.Sleep(2 * time.Second) }

func TestRunHangs(t *testing.T) {
	_ = watchtest.Run(t, exec.Command("sleep", "3600"), watchdog.Config{})
	t.Log("not reached")
}

func TestRunGoesOn(*testing.T) {}

func TestLooksForAFile(t *testing.T) {
	watchtest.Guard(t, limit)
	for turn := 0; ; turn++ {
		for i := range 100 {
			_, _ = os.Stat("/no/such/file" + strconv.Itoa(100*turn+i))
		}
		time.Sleep(time.Millisecond)
	}
}
