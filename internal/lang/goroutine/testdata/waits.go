// Parks goroutines in every kind of wait, inside a test. Each function is named for its part in link_test.go.
package main

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"
)

var (
	ledger, journal sync.Mutex
	orders          = make(chan int)
	never           = make(chan int)
)

//go:noinline
func stall() { time.Sleep(time.Hour) }

//go:noinline
func debit(both *sync.WaitGroup) {
	ledger.Lock()
	both.Done()
	both.Wait()
	journal.Lock()
}

//go:noinline
func refund(both *sync.WaitGroup) {
	journal.Lock()
	both.Done()
	both.Wait()
	ledger.Lock()
}

type store struct {
	name    string
	mu      sync.Mutex
	rw      sync.RWMutex
	once    sync.Once
	workers sync.WaitGroup
	beats   chan int
	results chan int
	slots   chan int
	changed *sync.Cond
}

func newStore() *store {
	return &store{beats: make(chan int), results: make(chan int), slots: make(chan int), changed: sync.NewCond(new(sync.Mutex))}
}

//go:noinline
func (s *store) deferring() {
	s.mu.Lock()
	defer s.mu.Unlock()
	go s.behindDeferring()
	stall()
}

//go:noinline
func (s *store) behindDeferring() { s.mu.Lock() }

//go:noinline
func (s *store) unlocking() {
	s.mu.Lock()
	if s.name != "" {
		s.mu.Unlock()
		return
	}
	go s.behindUnlocking()
	stall()
	s.mu.Unlock()
}

//go:noinline
func (s *store) behindUnlocking() { s.mu.Lock() }

//go:noinline
func (s *store) unlocked() {
	s.mu.Lock()
	s.name = ""
	s.mu.Unlock()
	go s.unlocking()
	stall()
	fmt.Println(s.name)
}

//go:noinline
func (s *store) outer() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.relocking()
}

//go:noinline
func (s *store) relocking() {
	s.mu.Lock()
	defer s.mu.Unlock()
}

//go:noinline
func (s *store) reading() {
	s.rw.RLock()
	defer s.rw.RUnlock()
	go s.writing()
	for s.rw.TryRLock() {
		s.rw.RUnlock()
		time.Sleep(time.Millisecond)
	}
	s.rereading()
}

//go:noinline
func (s *store) rereading() { s.rw.RLock() }

//go:noinline
func (s *store) writing() { s.rw.Lock() }

//go:noinline
func (s *store) initializing() {
	go s.behindOnce()
	stall()
}

//go:noinline
func (s *store) behindOnce() { s.once.Do(stall) }

//go:noinline
func (s *store) producing() {
	defer s.workers.Done()
	stall()
	s.results <- 1
	s.changed.Broadcast()
}

//go:noinline
func (s *store) heartbeat() {
	for {
		stall()
		s.beats <- 1
	}
}

//go:noinline
func (s *store) ticking() {
	select {
	case <-never:
	case <-time.After(time.Hour):
	}
}

//go:noinline
func (s *store) receiving() { <-s.results }

//go:noinline
func (s *store) selecting() {
	select {
	case <-never:
	case s.slots <- 1:
	}
}

//go:noinline
func (s *store) draining() {
	stall()
	<-s.slots
}

//go:noinline
func (s *store) gathering() { s.workers.Wait() }

//go:noinline
func (s *store) watching() {
	s.changed.L.Lock()
	s.changed.Wait()
}

//go:noinline
func ordering() { orders <- 1 }

//go:noinline
func serving() {
	stall()
	<-orders
}

//go:noinline
func forgotten(c chan int) { <-c }

//go:noinline
func piping(r *os.File) { _, _ = r.Read(make([]byte, 1)) }

//go:noinline
func paused(t *testing.T) { t.Parallel() }

//go:noinline
func stuck(*testing.T) { stall() }

//go:noinline
func suite(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	go debit(&both)
	go refund(&both)
	go newStore().deferring()
	go newStore().unlocked()
	go newStore().outer()
	go newStore().reading()
	s := newStore()
	s.workers.Add(1)
	go s.once.Do(s.initializing)
	for _, part := range []func(){s.producing, s.heartbeat, s.ticking, s.receiving, s.selecting, s.draining, s.gathering, s.watching, ordering, serving} {
		go part()
	}
	go forgotten(nil)
	r, w, _ := os.Pipe()
	defer w.Close()
	go piping(r)
	t.Run("paused", paused)
	fmt.Print("\f")
	t.Run("stuck", stuck)
}

func main() {
	testing.Main(func(string, string) (bool, error) { return true, nil }, []testing.InternalTest{{Name: "TestSuite", F: suite}}, nil, nil)
}
