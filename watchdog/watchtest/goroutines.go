package watchtest

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

func currentGoroutine() int {
	var header [40]byte
	return goroutineOf(string(header[:runtime.Stack(header[:], false)]))
}

// goroutineOf reads the id from a traceback, which starts "goroutine 7 [".
func goroutineOf(traceback string) int {
	number, _, _ := strings.Cut(strings.TrimPrefix(traceback, "goroutine "), " ")
	id, _ := strconv.Atoi(number)
	return id
}

// goroutines returns Go's own traceback of them all.
func goroutines() string {
	const largest = 64 << 20
	for size := 64 << 10; ; size *= 4 {
		buffer := make([]byte, size)
		if n := runtime.Stack(buffer, true); n < size || size >= largest {
			return string(buffer[:n])
		}
	}
}

// pauses is shared, as a traceback stops the world and a thousand tests may be waiting.
var pauses struct {
	sync.Mutex
	seen       time.Time
	goroutines map[int]bool
}

// awaitsTurn reports whether the goroutine was in t.Parallel no longer ago than age.
func awaitsTurn(goroutine int, age time.Duration) bool {
	asked := time.Now()
	pauses.Lock()
	defer pauses.Unlock()
	if asked.Sub(pauses.seen) > age {
		pauses.goroutines = map[int]bool{}
		for traceback := range strings.SplitSeq(goroutines(), "\n\n") {
			if strings.Contains(traceback, "\ntesting.(*T).Parallel(") {
				pauses.goroutines[goroutineOf(traceback)] = true
			}
		}
		pauses.seen = time.Now()
	}
	return pauses.goroutines[goroutine]
}
