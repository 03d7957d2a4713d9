package quiet

import (
	"testing"
	"time"
)

func TestPaused(t *testing.T) { t.Parallel() }

func TestOuter(t *testing.T) {
	t.Run("inner", func(*testing.T) { time.Sleep(time.Hour) })
}

func TestSpins(*testing.T) {
	for {
	}
}
