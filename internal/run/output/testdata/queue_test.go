package queue

import (
	"os"
	"testing"
	"time"
)

func TestPaused(t *testing.T) { t.Parallel() }

func TestQueue(t *testing.T) {
	t.Run("passes", func(t *testing.T) { t.Log("fine") })
	t.Run("waits", func(*testing.T) {
		for {
			if _, err := os.Stat(os.Getenv("RELEASE")); err == nil {
				return
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
}
