package quiet

import (
	"testing"
	"time"
)

func TestPaused(t *testing.T) { t.Parallel() }

func TestOuter(t *testing.T) {
	t.Run("inner", func(*testing.T) { time.Sleep(time.Hour) })
}

func TestCleanup(t *testing.T) {
	t.Cleanup(func() { time.Sleep(time.Hour) })
}

func TestParallel(t *testing.T) {
	for _, name := range []string{"one", "two"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			time.Sleep(time.Hour)
		})
	}
}

func TestSpins(*testing.T) {
	for {
	}
}
